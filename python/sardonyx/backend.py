"""The standard's onnx.backend interface. Unlike the rest of Sardonyx, it needs the onnx package."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import sardonyx

__all__ = [
    "Backend",
    "BackendRep",
    "is_compatible",
    "prepare",
    "run",
    "run_model",
    "run_node",
    "supports_device",
]

_PROVIDERS = {"CPU": "CPUExecutionProvider", "CUDA": "CUDAExecutionProvider"}


def _provider(device: str | None) -> str:
    """A device is "CPU", "CUDA" or "CUDA:0". ONNX Runtime's backend also takes None."""
    device = device or "CPU"
    return _PROVIDERS.get(device.partition(":")[0], device)


def _name_inputs(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) > len(names):
        raise sardonyx.InvalidArgument(f"The model takes {len(names)} inputs, but was given {len(values)}.")
    return dict(zip(names, values, strict=False))


class BackendRep(base.BackendRep):
    """A prepared model."""

    def __init__(self, session: sardonyx.InferenceSession) -> None:
        self._session = session
        self._input_names = [arg.name for arg in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [arg.name for arg in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the order of the model's inputs, a dict, or a lone array.

        The result can be indexed by position or by name.
        """
        return self._outputs(*self._session.run(None, _name_inputs(self._input_names, inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return _provider(device) in sardonyx.get_available_providers()

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Tells only whether the device is usable; prepare() says what a model lacks."""
        return cls.supports_device(device)

    @classmethod
    def prepare(
        cls,
        model: onnx.ModelProto | bytes | str | os.PathLike[str] | sardonyx.InferenceSession,
        device: str | None = "CPU",
        **kwargs: Any,
    ) -> BackendRep:
        """Keywords set the SessionOptions of the same names. The standard's runner also passes its own."""
        if isinstance(model, sardonyx.InferenceSession):
            return BackendRep(model)
        options = sardonyx.SessionOptions()
        for name, value in kwargs.items():
            if hasattr(options, name):
                setattr(options, name, value)
        return BackendRep(
            sardonyx.InferenceSession(model, options, [_provider(device)], enable_fallback=False)
        )

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[np.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node on tensors, at `opset_version` or else the newest opset of its domain."""
        given = _name_inputs([name for name in node.input if name], inputs)
        feeds = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            "node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        newest = {"": onnx.defs.onnx_opset_version(), "ai.onnx.ml": onnx.defs.onnx_ml_opset_version()}
        opset = helper.make_opsetid(node.domain, kwargs.get("opset_version", newest.get(node.domain, 1)))
        return cls.prepare(helper.make_model(graph, opset_imports=[opset]), device, **kwargs).run(feeds)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run = run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
