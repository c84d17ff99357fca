"""Loading and running a model."""

import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias

from sardonyx import _core
from sardonyx._options import GraphOptimizationLevel, RunOptions, SessionOptions, warn_unsupported

if TYPE_CHECKING:
    from sardonyx._core import Port, Step

ProviderOptions: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, ProviderOptions | None]]
OptionsByProvider: TypeAlias = Sequence[ProviderOptions | None] | ProviderOptions


class Serializable(Protocol):
    """An onnx.ModelProto, without importing onnx."""

    def SerializeToString(self) -> bytes: ...


@dataclass(frozen=True)
class NodeArg:
    """An input or output of a model."""

    name: str
    #: As ONNX writes it: "tensor(float)", "seq(map(int64,tensor(float)))".
    type: str
    #: A length, a name or None for each axis. Empty for a scalar, an unknown rank, a sequence or a map.
    shape: list[Any] = field(hash=False)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    producer_version: str
    domain: str
    version: int
    description: str
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def _node_args(ports: "list[Port]") -> list[NodeArg]:
    return [NodeArg(port["name"], port["type"], port["shape"] or []) for port in ports]


def _pair_providers(
    providers: Providers | None, provider_options: OptionsByProvider | None, enable_fallback: bool
) -> list[tuple[str, dict[str, str]]]:
    """Each provider's name with its options, which may come beside the name or in a list of their own."""
    providers = [providers] if isinstance(providers, str) else list(providers or [])
    if isinstance(provider_options, Mapping):
        provider_options = [provider_options] if provider_options else None
    if provider_options and len(provider_options) != len(providers):
        problem = f"There are {len(providers)} providers but {len(provider_options)} provider_options."
        if not enable_fallback:
            raise ValueError(problem)
        warnings.warn(f"{problem} The options are not used.", stacklevel=3)
        provider_options = None
    pairs = []
    for provider, listed in zip(providers, provider_options or [{}] * len(providers), strict=True):
        match provider, listed:
            case str(name), Mapping() | None:
                options = listed or {}
            case (str(name), (Mapping() | None) as own), Mapping() | None:
                options = {**(listed or {}), **(own or {})}
            case _:
                raise TypeError(
                    f"A provider is a name with a dict of options, not {provider!r} with {listed!r}."
                )
        pairs.append((name, {str(key): str(value) for key, value in options.items()}))
    return pairs


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: OptionsByProvider | None = None,
        *,
        enable_fallback: bool = True,
        **other_options: object,
    ) -> None:
        """Loads a file, the bytes of one, or an onnx.ModelProto.

        A provider that cannot be used gives a warning, or without `enable_fallback` raises EPFail.
        """
        model: str | bytes
        if isinstance(path_or_bytes, str | os.PathLike):
            model = os.fsdecode(path_or_bytes)
        elif isinstance(path_or_bytes, bytes | bytearray | memoryview):
            model = bytes(path_or_bytes)
        elif hasattr(path_or_bytes, "SerializeToString"):
            model = path_or_bytes.SerializeToString()
        else:
            raise TypeError(f"A model is a path, bytes or a ModelProto, not {type(path_or_bytes).__name__}.")
        options = SessionOptions() if sess_options is None else sess_options
        if not isinstance(options, SessionOptions):
            raise TypeError(f"sess_options must be SessionOptions, not {type(options).__name__}.")
        if not isinstance(options.intra_op_num_threads, SupportsIndex):
            raise TypeError(f"intra_op_num_threads must be an int, not {options.intra_op_num_threads!r}.")

        # Packages built on ONNX Runtime read _model_path, _providers and _provider_options.
        self._model_path = model if isinstance(model, str) else None
        self._sess_options = options
        self._enable_fallback = bool(enable_fallback)
        self._session = _core.Session.load(
            model,
            max(operator.index(options.intra_op_num_threads), 0),
            GraphOptimizationLevel(options.graph_optimization_level).value,
            _pair_providers(providers, provider_options, self._enable_fallback),
            self._enable_fallback,
            options._dimensions,
        )
        self._note_providers(self._session.providers(), self._session.warnings())
        unknown = [f"the argument {name!r}" for name, value in other_options.items() if value]
        warn_unsupported(options._unsupported() + unknown)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """Returns the named outputs, or all of them for None or [].

        A tensor is an array, a sequence a list, a map a dict and an empty optional None. Nested lists and
        Python numbers are cast to the input's type; arrays never are.
        """
        return self._session.run(output_names, input_feed, run_options)

    def get_inputs(self) -> list[NodeArg]:
        return _node_args(self._session.inputs())

    def get_outputs(self) -> list[NodeArg]:
        return _node_args(self._session.outputs())

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have a default value."""
        return _node_args(self._session.overridable_initializers())

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**self._session.metadata())

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers in use, in order of preference."""
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        """The options that each provider in use honours."""
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: OptionsByProvider | None = None
    ) -> None:
        """Chooses providers as the constructor does."""
        # The CPU is the only usable provider, so every choice leads to the model as it is already loaded.
        pairs = _pair_providers(providers, provider_options, self._enable_fallback)
        self._note_providers(*_core.select_providers(pairs, self._enable_fallback))

    def enable_fallback(self) -> None:
        """Makes set_providers warn of a provider that cannot be used."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        """Makes set_providers raise for a provider that cannot be used."""
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """Returns "", as ONNX Runtime does when it has written no profile."""
        return ""

    def get_profiling_start_time_ns(self) -> int:
        """Returns 0, as ONNX Runtime does when it is not profiling."""
        return 0

    def _note_providers(self, chosen: dict[str, dict[str, str]], problems: list[str]) -> None:
        self._providers = list(chosen)
        self._provider_options = chosen
        for problem in problems:
            warnings.warn(problem, stacklevel=3)

    def _profile_steps(self, input_feed: Mapping[str, Any]) -> "list[Step]":
        """Runs once, and returns what each step did and how long it took."""
        return self._session.profile_steps(input_feed)
