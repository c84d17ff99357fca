"""Makes `import onnxruntime` and `import onnxoptimizer` give Sardonyx, so that their users run unchanged."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

__all__ = ["install"]

_PEER = "onnxruntime"
#: The release whose interface is followed. Packages compare onnxruntime.__version__ with the one they need.
_PEER_VERSION = "1.26.0"
#: Its metadata is in .egg-info files, because the packager leaves .dist-info folders out of a wheel.
_STUB_FOLDER = Path(__file__).parent / "_stub"
_OPTIMIZER = "onnxoptimizer"
_VERSIONS = {_PEER: _PEER_VERSION, _OPTIMIZER: "0.4.2"}
_MODULES = {
    _PEER: "sardonyx",
    _OPTIMIZER: "sardonyx.optimizer",
    "onnxruntime.backend": "sardonyx.backend",
    "onnxruntime.capi": "sardonyx.capi",
    "onnxruntime.capi._pybind_state": "sardonyx.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "sardonyx",
    "onnxruntime.capi.onnxruntime_pybind11_state": "sardonyx.capi.onnxruntime_pybind11_state",
    "onnxruntime.datasets": "sardonyx.datasets",
    "onnxruntime.transformers": "sardonyx.compat._empty",
    "onnxruntime.transformers.io_binding_helper": "sardonyx.compat._io_binding_helper",
}


class _Importer(MetaPathFinder, Loader):
    """Makes modules that hold the same objects as Sardonyx's own."""

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname not in _MODULES:
            return None
        # With an empty search path, no other submodule can come from an installed ONNX Runtime.
        return ModuleSpec(fullname, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        source = importlib.import_module(_MODULES[module.__name__])
        names = {name: value for name, value in vars(source).items() if not name.startswith("_")}
        vars(module).update(names, __all__=source.__all__, __doc__=source.__doc__, __file__=source.__file__)
        if module.__name__ in _VERSIONS:
            vars(module).update(__version__=_VERSIONS[module.__name__])
        if module.__name__ == _PEER:
            vars(module).update(get_version_string=lambda: _PEER_VERSION)
            # ONNX Runtime imports these itself, so programs reach them as attributes.
            for name in _MODULES:
                if name.startswith(f"{_PEER}.capi."):
                    importlib.import_module(name)


_IMPORTER = _Importer()


def install() -> None:
    """Call this before anything imports onnxruntime. It holds for the process and its workers."""
    if _IMPORTER in sys.meta_path:
        return
    for name in filter(sys.modules.get, _VERSIONS):
        warnings.warn(f"{name} is already imported, and the code that imported it keeps it.", stacklevel=2)
    for name in [name for name in sys.modules if name.partition(".")[0] in _VERSIONS]:
        del sys.modules[name]
    sys.meta_path.insert(0, _IMPORTER)
    # A spawned worker inherits sys.path, but not the importer. The folder also answers importlib.metadata,
    # for packages that would otherwise install ONNX Runtime. The first entry stays the script's folder.
    if str(_STUB_FOLDER) not in sys.path:
        sys.path.insert(1, str(_STUB_FOLDER))
