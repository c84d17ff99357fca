"""Stands in for the tensorrt package. Its engines compute with onnx.reference, in the memory of mock_cuda."""

import ctypes
import enum
import math
import pickle
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

DataType = enum.Enum("DataType", {"FLOAT": 1, "UINT8": 2, "INT32": 6, "INT64": 7, "BOOL": 9, "BF16": 16})
Severity = enum.Enum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"])
Location = enum.Enum("Location", ["DEVICE", "HOST"])
Mode = enum.Enum("Mode", ["INPUT", "OUTPUT"])
Flag = enum.Enum("Flag", ["TF32"])
ITensor = namedtuple("ITensor", ["name", "shape", "is_shape_tensor"])


@dataclass
class Plan:
    model: onnx.ModelProto
    #: The least, best and most of each dynamic input.
    ranges: dict
    flags: set


def network_inputs(model):
    graph = model.graph
    shapes = {node.input[1] for node in graph.node if node.op_type in ("Reshape", "Expand")}
    return [
        ITensor(
            name=info.name,
            shape=[dim.dim_value or -1 for dim in info.type.tensor_type.shape.dim],
            is_shape_tensor=info.name in shapes,
        )
        for info in graph.input
        if info.name not in {tensor.name for tensor in graph.initializer}
    ]


def inconsistency(model, best):
    """Why the model cannot run on inputs of these shapes, or of these values where they are shapes."""
    types = {info.name: info.type.tensor_type.elem_type for info in model.graph.input}
    feeds = {}
    for name, shape, is_shape in network_inputs(model):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(types[name])
        feeds[name] = np.array(best[name], dtype) if is_shape else np.zeros(best.get(name, shape), dtype)
    try:
        ReferenceEvaluator(model).run(None, feeds)
    except (TypeError, ValueError) as error:
        return str(error)
    return None


class UsesCudaWhenDestroyed:
    def __del__(self):
        self._trt.cuda.use()


class Tensorrt:
    """The module, and a record of what was done with it."""

    BuilderFlag, TensorLocation, TensorIOMode = Flag, Location, Mode
    ILogger = type("ILogger", (), {"Severity": Severity})

    class IOutputAllocator:
        def __init__(self):
            self.is_initialized = True

    def __init__(self, cuda):
        self.__version__ = "11.4.0"
        self.cuda = cuda
        self.builds, self.timings_given, self.contexts, self.parses = [], [], [], 0
        self.unsupported = set()
        #: Those of "build", "load", "timings", "context" and "run" that are to fail.
        self.failing = set()
        #: An engine for a longer axis does not fit in memory.
        self.longest = math.inf
        self.during_run = lambda: None
        self.logger = None

    def fails(self, step):
        if step in self.failing:
            self.logger.log(Severity.ERROR, f"Error Code 4: no {step} today.")
        return step in self.failing

    def init_libnvinfer_plugins(self, logger, namespace):
        self.logger = logger
        return True

    def Builder(self, logger):
        return Builder(self)

    def OnnxParser(self, network, logger):
        return OnnxParser(self, network)

    def Runtime(self, logger):
        return Runtime(self)


class INetworkDefinition:
    model = None

    @property
    def num_inputs(self):
        return len(network_inputs(self.model))

    def get_input(self, index):
        return network_inputs(self.model)[index]


class ParserError:
    def __init__(self, node):
        self._node = node

    def node_name(self):
        return self._node.name

    def desc(self):
        return f"No importer for {self._node.op_type}"


class OnnxParser:
    def __init__(self, trt, network):
        self._trt, self._network, self._errors = trt, network, []

    def parse(self, model):
        self._trt.parses += 1
        self._network.model = model = onnx.load_from_string(model)
        self._errors = [
            ParserError(node) for node in model.graph.node if node.op_type in self._trt.unsupported
        ]
        return not self._errors

    @property
    def num_errors(self):
        return len(self._errors)

    def get_error(self, index):
        return self._errors[index]


class IOptimizationProfile:
    def __init__(self):
        self.shapes, self.values = {}, {}

    def set_shape(self, input, min, opt, max):
        self.shapes[input] = min, opt, max

    def set_shape_input(self, input, min, opt, max):
        self.values[input] = min, opt, max


class ITimingCache:
    def __init__(self, content):
        self.content = content

    def serialize(self):
        return self.content


class IBuilderConfig:
    def __init__(self, trt):
        self._trt, self.flags, self.profile, self.timings = trt, {Flag.TF32}, IOptimizationProfile(), None

    def clear_flag(self, flag):
        self.flags.remove(flag)

    def add_optimization_profile(self, profile):
        self.profile = profile
        return 0

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        if cache.content and self._trt.fails("timings"):
            return False
        self._trt.timings_given.append(cache.content)
        self.timings = cache
        return True


class Builder(UsesCudaWhenDestroyed):
    def __init__(self, trt):
        self._trt = trt

    def create_network(self, flags=0):
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig(self._trt)

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        self._trt.logger.log(Severity.VERBOSE, "Timing a tactic")
        inputs = network_inputs(network.model)
        assert set(config.profile.shapes) == {each.name for each in inputs if -1 in each.shape}
        assert set(config.profile.values) == {each.name for each in inputs if each.is_shape_tensor}
        ranges = config.profile.shapes | config.profile.values
        if self._trt.fails("build"):
            return None
        if refusal := self._refusal(network.model, ranges):
            self._trt.logger.log(Severity.ERROR, refusal)
            return None
        if config.timings:
            config.timings.content += b"+"
        self._trt.builds.append(Plan(network.model, ranges, config.flags))
        return pickle.dumps(self._trt.builds[-1])

    def _refusal(self, model, ranges):
        """TensorRT only warns of a least or a most that the model cannot run."""
        for least, best, most in ranges.values():
            assert np.all(np.less_equal(least, best) & np.less_equal(best, most))
            if max(most) > self._trt.longest:
                return "Error Code 2: OutOfMemory"
        if ranges and (reason := inconsistency(model, {name: best for name, (_, best, _) in ranges.items()})):
            return f"Error Code 4: kOPT values for profile 0 violate shape constraints: {reason}"
        return None


class Runtime:
    def __init__(self, trt):
        self._trt = trt

    def deserialize_cuda_engine(self, serialized_engine):
        if self._trt.fails("load"):
            self._trt.failing.remove("load")
            return None
        return ICudaEngine(self._trt, pickle.loads(serialized_engine))


class ICudaEngine(UsesCudaWhenDestroyed):
    def __init__(self, trt, plan):
        self._trt, self.plan, self.device = trt, plan, trt.cuda.use()
        graph = plan.model.graph
        self.inputs = {each.name: each for each in network_inputs(plan.model)}
        self.outputs = [info.name for info in graph.output]
        inferred = onnx.shape_inference.infer_shapes(plan.model).graph
        self._infos = {info.name: info.type.tensor_type for info in [*inferred.input, *inferred.output]}
        self._on_host = {node.output[0] for node in graph.node if node.op_type == "Shape"}
        self._on_host |= {name for name, each in self.inputs.items() if each.is_shape_tensor}

    @property
    def num_io_tensors(self):
        return len(self.inputs) + len(self.outputs)

    def get_tensor_name(self, index):
        return [*self.inputs, *self.outputs][index]

    def get_tensor_dtype(self, name):
        return DataType(self._infos[name].elem_type)

    def get_tensor_mode(self, name):
        return Mode.INPUT if name in self.inputs else Mode.OUTPUT

    def get_tensor_location(self, name):
        return Location.HOST if name in self._on_host else Location.DEVICE

    def create_execution_context(self):
        if self._trt.fails("context"):
            return None
        self._trt.contexts.append(self.device)
        return IExecutionContext(self._trt, self)


class IExecutionContext(UsesCudaWhenDestroyed):
    def __init__(self, trt, engine):
        self._engine, self._trt = engine, trt
        self._shapes, self._addresses, self._allocators = {}, {}, {}

    def set_input_shape(self, name, shape):
        self._shapes[name] = shape
        return True

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return memory != 0 and memory % 256 == 0

    def set_output_allocator(self, name, output_allocator):
        self._allocators[name] = output_allocator
        return output_allocator.is_initialized

    def infer_shapes(self):
        if missing := [name for name in self._engine.inputs if name not in self._addresses]:
            return missing
        try:
            self._compute()
        except ValueError as error:
            self._trt.logger.log(Severity.ERROR, str(error))
            raise RuntimeError("infer_shapes failed") from None
        return []

    def get_tensor_shape(self, name):
        return self._compute()[name].shape

    def execute_async_v3(self, stream_handle):
        cuda = self._trt.cuda
        assert cuda.use() == self._engine.device
        self._trt.during_run()
        if self._trt.fails("run"):
            return False
        for name, array in self._compute().items():
            if self._engine.get_tensor_location(name) == Location.HOST:
                ctypes.memmove(self._addresses[name], array.tobytes(), array.nbytes)
                continue
            address = self._allocators[name].reallocate_output_async(
                name, 0, array.nbytes, 512, stream_handle
            )
            if not address:
                return False
            assert address % 512 == 0
            self._allocators[name].notify_shape(name, list(array.shape))
            memory = cuda.memory(address, array.nbytes)
            cuda.streams[stream_handle].append(
                lambda to=memory, a=array: to.__setitem__(slice(None), a.tobytes())
            )
        return True

    def _compute(self):
        feeds = {name: self._read(name) for name in self._engine.inputs}
        for name, (least, _, most) in self._engine.plan.ranges.items():
            point = feeds[name].ravel() if self._engine.inputs[name].is_shape_tensor else feeds[name].shape
            assert np.all(np.less_equal(least, point) & np.less_equal(point, most))
        results = ReferenceEvaluator(self._engine.plan.model).run(None, feeds)
        return dict(zip(self._engine.outputs, map(np.asarray, results), strict=True))

    def _read(self, name):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(self._engine.get_tensor_dtype(name).value)
        size = int(np.prod(self._shapes[name])) * dtype.itemsize
        if self._engine.get_tensor_location(name) == Location.HOST:
            content = ctypes.string_at(self._addresses[name], size)
        else:
            content = bytes(self._trt.cuda.memory(self._addresses[name], size))
        return np.frombuffer(content, dtype).reshape(self._shapes[name])
