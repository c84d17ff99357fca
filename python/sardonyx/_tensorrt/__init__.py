"""TensorrtExecutionProvider. NVIDIA's packages are imported only when it is asked for."""

from sardonyx._tensorrt.errors import NAME, Unusable
from sardonyx._tensorrt.library import is_available
from sardonyx._tensorrt.options import Options
from sardonyx._tensorrt.session import TensorrtSession

__all__ = ["NAME", "Options", "TensorrtSession", "Unusable", "is_available"]
