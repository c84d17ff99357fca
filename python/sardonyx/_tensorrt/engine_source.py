"""Finding an engine that fits the feeds: the one in use, one from the cache, or a new one."""

import hashlib
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from numpy.typing import NDArray

from sardonyx._errors import InvalidArgument, RuntimeException
from sardonyx._tensorrt import profile as profiles
from sardonyx._tensorrt.cache import CacheFile
from sardonyx._tensorrt.device import Device
from sardonyx._tensorrt.engine import Engine
from sardonyx._tensorrt.errors import Unusable
from sardonyx._tensorrt.library import Log, listen, logger
from sardonyx._tensorrt.network import Network
from sardonyx._tensorrt.options import Options
from sardonyx._tensorrt.profile import Lengths, Profile, Range


class EngineSource:
    def __init__(
        self, trt: Any, device: Device, model: bytes, fixed_shapes: Mapping[str, Lengths], options: Options
    ) -> None:
        """Builds at once if the shapes are known. `fixed_shapes` has the inputs that allow only one."""
        self._trt, self._device, self._model, self._options = trt, device, model, options
        self._lock = threading.Lock()
        self._network: Network | None = None
        self._engine: Engine | None = None
        self._engines: CacheFile | None = None
        self._timings: CacheFile | None = None
        stated = profiles.stated_shapes(options)
        self._may_widen = not stated

        machine: list[object] = [device.description, trt.__version__]
        if options.trt_engine_cache_enable:
            # The model has been lowered already, so its hash covers the precision.
            key = [*machine, hashlib.sha256(model).hexdigest(), stated, dict(fixed_shapes)]
            self._engines = CacheFile(options.trt_engine_cache_path, "engine", key)
        if options.trt_timing_cache_enable:
            folder = options.trt_timing_cache_path or options.trt_engine_cache_path
            self._timings = CacheFile(folder, "timings", machine)

        with self._preparing() as log:
            # The parser, and engines that it has built, may use NVIDIA's plugins.
            if not trt.init_libnvinfer_plugins(logger(trt), ""):
                raise Unusable(log.explain("TensorRT cannot load its plugins"))
            self._engine = self._cached_engine()
            if self._engine is None:
                inputs = self._parsed().inputs
                profile = (
                    profiles.stated_profile(inputs, options)
                    if stated
                    else profiles.fixed_profile(inputs, fixed_shapes)
                )
                if profile is not None:
                    self._engine = self._build(profile, log)
        if self._engine and (stated or not self._engine.profile):
            # Nothing will be built again, and these hold two copies of the weights.
            self._model, self._network = b"", None

    def engine_for(self, feeds: Mapping[str, NDArray[Any]]) -> Engine:
        if engine := self._engine_that_fits(feeds):
            return engine
        with self._lock, self._preparing() as log:
            if engine := self._engine_that_fits(feeds):
                return engine
            earlier = self._engine.profile if self._engine else {}
            self._engine = self._build_with_room(profiles.widened(earlier, self._parsed().inputs, feeds), log)
            return self._engine

    def _engine_that_fits(self, feeds: Mapping[str, NDArray[Any]]) -> Engine | None:
        engine = self._engine
        if engine is None or (name := profiles.first_outside(engine.profile, feeds)) is None:
            return engine
        if self._may_widen:
            return None
        span = engine.profile[name]
        raise InvalidArgument(
            f"The input '{name}' has the {'values' if span.is_shape else 'shape'} "
            f"{list(profiles.point_of(feeds[name], span.is_shape))}, but trt_profile_min_shapes and "
            f"trt_profile_max_shapes allow {list(span.least)} to {list(span.most)}."
        )

    @contextmanager
    def _preparing(self) -> Iterator[Log]:
        with listen(self._options.trt_detailed_build_log) as log:
            try:
                with self._device.current():
                    yield log
            except InvalidArgument:
                raise
            except RuntimeException as error:
                raise Unusable(error.message) from error
            # The bindings raise TypeError where TensorRT fails to make an object.
            except (RuntimeError, TypeError, ValueError) as error:
                raise Unusable(log.explain(f"TensorRT failed ({error})")) from error

    def _parsed(self) -> Network:
        if self._network is None:
            self._network = Network(self._trt, self._device, self._model)
        return self._network

    def _cached_engine(self) -> Engine | None:
        if not self._engines or not (stored := self._engines.read()):
            return None
        notes, serialized = stored
        profile = {name: Range(is_shape, *map(tuple, points)) for name, (is_shape, *points) in notes.items()}
        try:
            with listen() as log:
                return Engine(self._trt, self._device, serialized, profile, log)
        except Unusable:
            return None

    def _build_with_room(self, needed: Profile, log: Log) -> Engine:
        roomy = {name: span.with_room() for name, span in needed.items()}
        if roomy != needed:
            # The room may need more memory than the GPU has.
            with suppress(Unusable, RuntimeException):
                return self._build(roomy, log)
            log.errors.clear()
        return self._build(needed, log)

    def _build(self, profile: Profile, log: Log) -> Engine:
        serialized = self._parsed().build(profile, self._timings, log)
        engine = Engine(self._trt, self._device, serialized, profile, log)
        if self._engines:
            self._engines.write(profile, serialized)
        return engine
