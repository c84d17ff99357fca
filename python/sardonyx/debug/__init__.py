"""Finding where two runs part ways, tensor by tensor."""

from sardonyx import _naming
from sardonyx.debug._diff import Difference, Report, diff
from sardonyx.debug._dumps import dump
from sardonyx.debug._sides import Side

__all__ = ["Difference", "Report", "Side", "diff", "dump"]

_naming.publish_classes(globals(), __all__)
