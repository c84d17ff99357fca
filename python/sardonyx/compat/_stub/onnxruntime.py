"""What a spawned worker finds under this name. It installs the importer, and gives way to its module."""

import importlib
import sys

import sardonyx.compat

del sys.modules[__name__]
sardonyx.compat.install()
importlib.import_module(__name__)
