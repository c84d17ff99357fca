"""As the stub of onnxruntime beside it."""

import importlib
import sys

import sardonyx.compat

del sys.modules[__name__]
sardonyx.compat.install()
importlib.import_module(__name__)
