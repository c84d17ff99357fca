"""A model that runs on TensorRT, with the methods of the extension's Session."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from sardonyx import _core, _errors
from sardonyx._tensorrt.device import Device
from sardonyx._tensorrt.engine import DTYPES
from sardonyx._tensorrt.engine_source import EngineSource
from sardonyx._tensorrt.errors import Unusable
from sardonyx._tensorrt.library import import_tensorrt
from sardonyx._tensorrt.options import Options

if TYPE_CHECKING:
    from sardonyx._core import NodePlace, Port


class TensorrtSession:
    """Loading and running raise Unusable where TensorRT cannot take the model."""

    def __init__(self, model: str | bytes, options: Options, load_plain: Callable[[], _core.Session]) -> None:
        """`load_plain` gives a session that never runs, but describes the model and checks its feeds."""
        trt = import_tensorrt()
        device = Device(options.device_id)
        self._plain = plain = load_plain()
        self.inputs, self.outputs, self.metadata = plain.inputs, plain.outputs, plain.metadata
        self.overridable_initializers, self.warnings = plain.overridable_initializers, plain.warnings
        self.external_files = plain.external_files
        self._output_dtypes = {port["name"]: port["dtype"] for port in plain.outputs()}
        self._output_names = [port["name"] for port in plain.outputs()]
        self._overridable = {port["name"] for port in plain.overridable_initializers()}
        for port in plain.inputs() + plain.outputs():
            if port["dtype"] not in DTYPES.values():
                raise Unusable(
                    f"TensorRT has no inputs or outputs of the type of '{port['name']}', {port['type']}"
                )
        # The parser would give one of the two another name.
        if both := [port["name"] for port in plain.inputs() if port["name"] in self._output_names]:
            raise Unusable(f"'{both[0]}' is both an input and an output")
        try:
            converted = _core.convert_model(model, "float16" if options.trt_fp16_enable else "float32")
        except _errors.NotImplemented as error:
            raise Unusable(error.message) from error
        self._source = EngineSource(trt, device, converted, _fixed_shapes(plain.inputs()), options)

    def run(
        self,
        output_names: Sequence[str] | None,
        feeds: Mapping[str, Any],
        control: _core.RunControl | None,
        /,
    ) -> list[Any]:
        arrays, indices = _core.check_run(self._plain, output_names, feeds, control)
        if overridden := sorted(self._overridable.intersection(arrays)):
            raise Unusable(f"an engine's initializers are fixed, but the feed overrides {overridden}")
        if omitted := [port["name"] for port in self._plain.inputs() if port["name"] not in arrays]:
            raise Unusable(f"an engine needs a tensor for each input, but the feed has None for {omitted}")
        wanted = [self._output_names[index] for index in indices] or self._output_names
        results = self._source.engine_for(arrays).run(arrays, wanted)
        return [results[name].astype(self._output_dtypes[name], copy=False) for name in wanted]

    def run_bound(
        self,
        feeds: Mapping[str, _core.OrtValue],
        bindings: dict[str, _core.OrtValue | int],
        control: _core.RunControl | None,
        /,
    ) -> list[_core.OrtValue]:
        """Goes through the host's memory."""
        arrays = self.run(list(bindings), feeds, control)
        return [_deliver(*binding, array) for binding, array in zip(bindings.items(), arrays, strict=False)]

    def node_places(self) -> "list[NodePlace]":
        """Nothing is divided between providers."""
        return []


def _fixed_shapes(ports: "list[Port]") -> dict[str, tuple[int, ...]]:
    shapes = {}
    for port in ports:
        lengths = [length for length in port["shape"] or [] if isinstance(length, int)]
        if lengths == port["shape"]:
            shapes[port["name"]] = tuple(lengths)
    return shapes


def _deliver(name: str, place: _core.OrtValue | int, array: Any) -> _core.OrtValue:
    value = _core.OrtValue.from_python(array)
    if isinstance(place, int):
        return value.to_device(place)
    if (place.dtype, place.shape) != (value.dtype, value.shape):
        raise _errors.InvalidArgument(
            f"The output '{name}' is {value.dtype}{value.shape}, but the memory bound to it is "
            f"{place.dtype}{place.shape}."
        )
    place.copy_from(value)
    return place
