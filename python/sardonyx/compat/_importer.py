"""Answers imports of another package with Sardonyx's modules."""

import importlib
import sys
import warnings
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

PEER = "onnxruntime"
#: The releases whose interfaces are followed. Packages compare __version__ with the one that they need.
VERSIONS = {PEER: "1.32.0", "onnxoptimizer": "0.4.2"}
#: Its metadata is in .egg-info files, because the packager leaves .dist-info folders out of a wheel.
STUB_FOLDER = Path(__file__).parent / "_stub"

_QUANTIZATION = "onnxruntime.quantization"
_QUANTIZATION_PARTS = (
    "calibrate matmul_nbits_quantizer onnx_model onnx_quantizer qdq_quantizer quant_utils quantize registry "
    "shape_inference"
)
_MODULES = {
    PEER: "sardonyx",
    "onnxoptimizer": "sardonyx.optimizer",
    "onnxruntime.backend": "sardonyx.backend",
    "onnxruntime.capi": "sardonyx.capi",
    "onnxruntime.capi._pybind_state": "sardonyx.capi.onnxruntime_pybind11_state",
    "onnxruntime.capi.onnxruntime_inference_collection": "sardonyx",
    "onnxruntime.capi.onnxruntime_pybind11_state": "sardonyx.capi.onnxruntime_pybind11_state",
    "onnxruntime.datasets": "sardonyx.datasets",
    _QUANTIZATION: "sardonyx.quantization",
    **{f"{_QUANTIZATION}.{name}": f"sardonyx.quantization.{name}" for name in _QUANTIZATION_PARTS.split()},
    "onnxruntime.transformers": "sardonyx.compat._empty",
    "onnxruntime.transformers.float16": "sardonyx.quantization.float16",
    "onnxruntime.transformers.fusion_options": "sardonyx.compat._fusion_options",
    "onnxruntime.transformers.io_binding_helper": "sardonyx.compat._io_binding_helper",
    "onnxruntime.transformers.onnx_model": "sardonyx.compat._onnx_model",
}
#: These are pure Python, so they come from an installed ONNX Runtime, and their sessions are Sardonyx's.
_BORROWED = ("onnxruntime.tools", "onnxruntime.transformers")
#: Ours have only what quantising needs, so those of a borrowed package come first.
_PARTIAL = ("onnxruntime.transformers.fusion_options", "onnxruntime.transformers.onnx_model")


class _Importer(MetaPathFinder, Loader):
    """Makes modules that hold the same objects as Sardonyx's own."""

    def __init__(self, package: str) -> None:
        self._package = package

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self._package or (fullname in _PARTIAL and path):
            return None
        if fullname == f"{_QUANTIZATION}.preprocess":
            # It is run with -m, which needs its source.
            return spec_from_file_location(fullname, Path(__file__).parents[1] / "quantization/preprocess.py")
        if fullname in _BORROWED:
            installed = PathFinder.find_spec(fullname, [str(Path(folder, PEER)) for folder in sys.path])
            if installed and installed.origin:
                return installed
        # An empty path is that of one of our modules.
        is_lacking = fullname in _BORROWED or (fullname.rpartition(".")[0] in _BORROWED and not path)
        if fullname not in _MODULES and not is_lacking and not fullname.startswith(f"{_QUANTIZATION}."):
            return None
        spec = ModuleSpec(fullname, self, is_package=True)
        if fullname == PEER:
            # Packages look there for capi/libonnxruntime.so*.
            spec.submodule_search_locations = [str(Path(__file__).parents[1])]
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ not in _MODULES and module.__name__.startswith(f"{_QUANTIZATION}."):
            # Given the module's name, `from ... import` would drop this message for its own.
            raise ModuleNotFoundError(
                f"Sardonyx stands in for {PEER} here, and has no {module.__name__}. Its own functions are in "
                "docs/quantization-api.md. For others, quantise in a separate step, with ONNX Runtime "
                "installed and without Sardonyx's launcher, and then run the file here."
            )
        if module.__name__ not in _MODULES:
            raise ModuleNotFoundError(
                f"Sardonyx stands in for {PEER} here, and has no {module.__name__} of its own. Install ONNX "
                "Runtime anywhere on sys.path, and its module will be used. To keep a stand-in, install it "
                "with `pip install --no-deps --target FOLDER`, and put FOLDER at the end of sys.path.",
                name=module.__name__,
            )
        source = importlib.import_module(_MODULES[module.__name__])
        names = {name: value for name, value in vars(source).items() if not name.startswith("_")}
        vars(module).update(names, __all__=source.__all__, __doc__=source.__doc__, __file__=source.__file__)
        # Otherwise Sardonyx's own submodules could be imported a second time, under this name.
        vars(module).update(__path__=[])
        if module.__name__ == _QUANTIZATION:
            # Importing a submodule sets its name in the package, and `quantize` must stay the function.
            for part in _QUANTIZATION_PARTS.split():
                importlib.import_module(f"{_QUANTIZATION}.{part}")
            vars(module).update(quantize=source.quantize)
        if module.__name__ in VERSIONS:
            vars(module).update(__version__=VERSIONS[module.__name__])
        if module.__name__ == PEER:
            # Programs look along __path__ for capi/libonnxruntime.so, and the stub has no other modules.
            vars(module).update(get_version_string=lambda: VERSIONS[PEER], __path__=[str(STUB_FOLDER / PEER)])
            # ONNX Runtime imports these itself, so programs reach them as attributes.
            for name in _MODULES:
                if name.startswith(f"{PEER}.capi."):
                    importlib.import_module(name)


_IMPORTERS = {package: _Importer(package) for package in VERSIONS}


def take_over(package: str) -> None:
    """From now on, importing one of VERSIONS gives Sardonyx."""
    if _IMPORTERS[package] in sys.meta_path:
        return
    if sys.modules.get(package):
        warnings.warn(f"{package} is already imported, and the code that imported it keeps it.", stacklevel=3)
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]
    sys.meta_path.insert(0, _IMPORTERS[package])


def replace_stub(package: str) -> None:
    """For a stub that is being imported, which gives way to the importer's module."""
    del sys.modules[package]
    take_over(package)
    importlib.import_module(package)
