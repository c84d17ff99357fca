"""A model as TensorRT's parser has read it, and the building of engines from it."""

from typing import Any

from sardonyx._tensorrt.cache import CacheFile
from sardonyx._tensorrt.device import Device, DeviceUser
from sardonyx._tensorrt.errors import Unusable
from sardonyx._tensorrt.library import Log, logger
from sardonyx._tensorrt.profile import NetworkInput, Profile


class Network(DeviceUser):
    """Every network of TensorRT 11 is strongly typed, so it computes in the types that the model states."""

    def __init__(self, trt: Any, device: Device, model: bytes) -> None:
        super().__init__(device)
        self._trt = trt
        self._builder = trt.Builder(logger(trt))
        self._network = self._builder.create_network()
        # The network points at weights that the parser owns.
        self._parser = trt.OnnxParser(self._network, logger(trt))
        if not self._parser.parse(model):
            errors = [self._parser.get_error(i) for i in range(self._parser.num_errors)]
            reasons = "; ".join(f"at the node '{error.node_name()}': {error.desc()}" for error in errors[:3])
            raise Unusable(f"TensorRT cannot read the model {reasons}")
        tensors = [self._network.get_input(i) for i in range(self._network.num_inputs)]
        self.inputs = [NetworkInput(each.name, tuple(each.shape), each.is_shape_tensor) for each in tensors]

    def build(self, profile: Profile, timings: CacheFile | None, log: Log) -> memoryview:
        """Returns the serialized engine."""
        config = self._builder.create_builder_config()
        # As on the CUDA provider, float32 means float32.
        config.clear_flag(self._trt.BuilderFlag.TF32)
        if profile:
            self._add_profile(profile, config, log)
        timing_cache = _attach_timings(timings, config, log) if timings else None
        engine = self._builder.build_serialized_network(self._network, config)
        if engine is None:
            raise Unusable(log.explain("TensorRT cannot build an engine"))
        if timings and timing_cache is not None:
            timings.write(None, memoryview(timing_cache.serialize()))
        return memoryview(engine)

    def _add_profile(self, profile: Profile, config: Any, log: Log) -> None:
        ranges = self._builder.create_optimization_profile()
        for name, span in profile.items():
            if span.is_shape:
                ranges.set_shape_input(name, span.least, span.best, span.most)
            else:
                ranges.set_shape(name, span.least, span.best, span.most)
        if config.add_optimization_profile(ranges) < 0:
            raise Unusable(log.explain("TensorRT refuses the range of shapes"))


def _attach_timings(timings: CacheFile, config: Any, log: Log) -> Any:
    _, stored = timings.read() or (None, b"")
    # Stored timings are refused after a change that the key does not show, such as a new driver.
    for content in (stored, b""):
        cache = config.create_timing_cache(content)
        if cache is not None and config.set_timing_cache(cache, False):
            return cache
    raise Unusable(log.explain("TensorRT cannot make a timing cache"))
