"""The runtimes under test, behind one interface. Each imports its package only when it is made."""

import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

Feeds = dict[str, np.ndarray]
Run = Callable[[Feeds], Sequence[np.ndarray]]


class Engine:
    package: str

    def __init__(self, path: Path):
        """Does what is not counted as loading: imports and offline conversion."""
        self.path = path

    def load(self, threads: int, shapes: dict[str, tuple[int, ...]] | None) -> Run:
        """`shapes` is given when every call has the same ones, so that an engine may specialise."""
        raise NotImplementedError


class Sardonyx(Engine):
    package = "sardonyx"
    precision: str | None = None

    def __init__(self, path: Path):
        super().__init__(path)
        self.runtime = import_module(self.package)

    def session(self, threads: int):
        options = self.runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.graph_optimization_level = self.runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
        provider = "CPUExecutionProvider", {"precision": self.precision} if self.precision else {}
        return self.runtime.InferenceSession(str(self.path), options, providers=[provider])

    def load(self, threads, shapes):
        return partial(self.session(threads).run, None)


class SardonyxInBf16(Sardonyx):
    precision = "bf16"


class OnnxRuntime(Sardonyx):
    package = "onnxruntime"

    def __init__(self, path: Path):
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        super().__init__(path)
        self.runtime.disable_telemetry_events()
        self.runtime.set_default_logger_severity(3)


class OpenVino(Engine):
    package = "openvino"

    def __init__(self, path: Path):
        super().__init__(path)
        # Importing openvino reports usage, unless this module is missing.
        sys.modules["openvino_telemetry"] = None
        self.core = import_module(self.package).Core()

    def load(self, threads, shapes):
        model = self.core.read_model(self.path)
        if shapes:
            model.reshape({name: list(shape) for name, shape in shapes.items()})
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f32",
            "INFERENCE_NUM_THREADS": threads,
        }
        request = self.core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda feeds: request.infer(feeds, share_inputs=True).to_tuple()


class Mnn(Engine):
    package = "MNN"

    def __init__(self, path: Path):
        super().__init__(path)
        self.mnn = import_module(self.package)
        self.converted = path.with_suffix(".mnn")
        if not self.converted.exists() or self.converted.stat().st_mtime < path.stat().st_mtime:
            # The mnnconvert command reports usage. The native converter that it wraps does not.
            convert = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"]
            arguments = ["-f", "ONNX", "--modelFile", path, "--MNNModel", self.converted]
            subprocess.run(convert + arguments, check=True, capture_output=True)

    def load(self, threads, shapes):
        expr, nn = self.mnn.expr, self.mnn.nn
        settings = {"backend": "CPU", "precision": "high", "numThread": threads}
        self.manager = nn.create_runtime_manager((settings,))
        module = nn.load_module_from_file(
            str(self.converted),
            [],
            [],
            runtime_manager=self.manager,
            shape_mutable=not shapes,
            rearrange=True,
        )
        names = module.get_info()["inputNames"]

        def variable(array: np.ndarray):
            if array.dtype == np.float32:
                return expr.const(array, array.shape, expr.NCHW, expr.float)
            return expr.const(array.astype(np.int32), array.shape, expr.NCHW, expr.int)

        def run(feeds: Feeds) -> list[np.ndarray]:
            outputs = module.forward([variable(feeds[name]) for name in names])
            return [np.array(expr.convert(output, expr.NCHW).read()) for output in outputs]

        return run


ENGINES = {"sardonyx": Sardonyx, "onnxruntime": OnnxRuntime, "openvino": OpenVino, "mnn": Mnn}
VARIANTS = ENGINES | {"sardonyx bf16": SardonyxInBf16}
SUBJECT = "sardonyx"
REFERENCE = "onnxruntime"
