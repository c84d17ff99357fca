"""What the tools need of a session beyond its public methods. Only this module reads its private members."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from sardonyx import _core
from sardonyx._session.session import InferenceSession
from sardonyx._session.values import Feeds, Seen

if TYPE_CHECKING:
    from sardonyx._core import AttentionCache, GpuActivity, GpuSelfTest, NodePlace, Port, Profile


def input_ports(session: InferenceSession) -> "list[Port]":
    """As get_inputs(), with each one's NumPy type, and None as the shape of an unknown rank."""
    return session._session.inputs()


def attention_caches(session: InferenceSession) -> "list[AttentionCache]":
    """What the model's file tells of its KV caches."""
    with session._source._opened() as model:
        return _core.find_attention_caches(model)


def node_places(session: InferenceSession) -> "list[NodePlace]":
    """Which provider runs each node, and why."""
    return session._session.node_places()


def gpu_self_test(device_id: int = 0) -> "GpuSelfTest":
    """The result of this process's self-test of a GPU. Raises EPFail if the GPU cannot be opened."""
    return _core.gpu_self_test(device_id)


def gpu_activity(session: InferenceSession) -> "GpuActivity":
    """The session's CUDA graphs and slow fallbacks so far. Raises for a model on TensorRT."""
    return _core.gpu_activity(native(session))


def is_native(session: InferenceSession) -> bool:
    """Whether Sardonyx's own engine runs the model, as opposed to TensorRT."""
    return isinstance(session._session, _core.Session)


def native(session: InferenceSession) -> _core.Session:
    """The engine's session, whose graph and steps can be looked at. Raises for a model on TensorRT."""
    return session._native_session()


def load_on_cpu(session: InferenceSession) -> _core.Session:
    """The same model with the same options, loaded again."""
    return session._source.load([], False)


def load_exposing(session: InferenceSession, names: Sequence[str]) -> _core.Session:
    """The same model on the same providers, with these values as further outputs."""
    return replace(session._source, exposed=list(names)).load(session._other_choices, False)


def all_values(session: InferenceSession, feeds: Feeds) -> dict[str, Seen]:
    """The feeds and all that a run computes, even inside fused steps."""
    return session._collect(feeds)


def profile(session: InferenceSession, feeds: Feeds, runs: int, profiler: _core.Profiler) -> "Profile":
    return session._profile(feeds, runs, profiler)
