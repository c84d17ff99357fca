"""Loading and running a model."""

import copy
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, Self, SupportsIndex, TypeAlias

from sardonyx import _core, _errors, _progress
from sardonyx._session import background, io_binding, loading, log, old_pickles, pickling, profiling
from sardonyx._session.inner_session import Derived, InnerSession
from sardonyx._session.io_binding import IOBinding
from sardonyx._session.metadata import ModelMetadata, NodeArg
from sardonyx._session.model_files import ModelFiles
from sardonyx._session.options import RunOptions, SessionOptions, warn_unsupported
from sardonyx._session.ort_value import OrtDevice, OrtValue
from sardonyx._session.value_vector import OrtValueVector
from sardonyx._session.values import Seen, collect
from sardonyx._tensorrt import Unusable
from sardonyx._text import as_text

if TYPE_CHECKING:
    from sardonyx._core import Port

ProviderOptions: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, ProviderOptions | None]]
OptionsByProvider: TypeAlias = Sequence[ProviderOptions | None] | ProviderOptions

#: A pickle leaves these out. Any other attribute is a subclass's or a program's, and is pickled as it is.
_OWN_ATTRIBUTES = {
    "_InferenceSession__choices",
    "_InferenceSession__options_as_read",
    "_enable_fallback",
    "_model_path",
    "_other_choices",
    "_provider_options",
    "_providers",
    "_sess_options",
    "_session",
    "_source",
    "_switching",
    "_trace",
    "_write_trace",
}


class Serializable(Protocol):
    """An onnx.ModelProto, without importing onnx."""

    def SerializeToString(self) -> bytes: ...


class _ProcessLock:
    """Each process has its own, since the thread that holds it during a fork is not in the child."""

    def __init__(self) -> None:
        self._locks: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._locks.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._locks[os.getpid()].release()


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


def _without_streams(choices: loading.Choices) -> loading.Choices:
    """A stream is an address in this process, and would crash another."""
    key = "user_compute_stream"
    if any(options.get(key, "0") != "0" for _, options in choices):
        warnings.warn(f"The option {key} is not pickled, so the copy has streams of its own.", stacklevel=3)
    return [(name, {k: v for k, v in options.items() if k != key}) for name, options in choices]


class InferenceSession:
    """A loaded model. Any number of threads may run it at once."""

    # Programs written for ONNX Runtime read these private attributes of its sessions.
    _sess = Derived(InnerSession)
    _inputs_meta = Derived(lambda session: session.get_inputs())
    _outputs_meta = Derived(lambda session: session.get_outputs())
    _overridable_initializers = Derived(lambda session: session.get_overridable_initializers())
    _model_meta = Derived(lambda session: session.get_modelmeta())
    _model_bytes = Derived(lambda session: session._source.model if session._model_path is None else None)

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
        self._model_path: str | None = model if isinstance(model, str) else None
        self._sess_options = options
        self._enable_fallback = bool(enable_fallback)
        self._read_options(options._snapshot())
        self._switching = _ProcessLock()
        source = loading.Source.of(model, self.__options_as_read)
        choices = _pair_providers(providers, provider_options, self._enable_fallback)
        self.__choices = choices
        self._trace: _core.Trace | None = None
        profiler = self._new_profiler() if options.enable_profiling else None
        files: list[ModelFiles] = []
        recorder = _core.FileRecorder()
        with recorder:
            loaded = loading.load(replace(source, held=files), choices, self._enable_fallback)
        if isinstance(model, str):
            files.append(ModelFiles.hold(model, loaded.session.external_files(), recorder))
        self._adopt(loaded)
        self._source: loading.Source = replace(source, model=files[0] if files else model)
        if profiler:
            trace = self._start_trace(profiler, options.profile_file_prefix)
            if isinstance(self._session, _core.Session):
                trace.note_loading(self._session)
        if options.optimized_model_filepath:
            source.save_optimized(os.fsdecode(options.optimized_model_filepath))
        unknown = [f"the argument {name!r}" for name, value in other_options.items() if value]
        if source.log_severity <= log.WARNING:
            warn_unsupported(options._unsupported() + unknown)

    def __copy__(self) -> Self:
        """Shares the loaded model."""
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> pickling.State:
        """The model travels whole, with its external data. A profile under way stays behind."""
        model = self._source.model
        description = {
            "model": model.describe() if isinstance(model, ModelFiles) else model,
            "model_path": self._model_path,
            "options": self._sess_options,
            "options_as_read": self.__options_as_read._describe(),
            "providers": _without_streams(self.__choices),
            "enable_fallback": self._enable_fallback,
        }
        return pickling.pack(description, pickling.attributes_of(self, left_out=_OWN_ATTRIBUTES))

    def __setstate__(self, state: pickling.State) -> None:
        description = pickling.unpack(self, old_pickles.upgrade_session(state))
        model = description["model"]
        as_read = SessionOptions()
        as_read._restore(description["options_as_read"])
        self._model_path = description["model_path"]
        self._sess_options = description["options"]
        self._enable_fallback = description["enable_fallback"]
        self._read_options(as_read)
        self._switching = _ProcessLock()
        self._trace = None
        self.__choices = description["providers"]
        self._source = loading.Source.of(
            model if isinstance(model, bytes) else ModelFiles.from_description(model), as_read
        )
        self._adopt(loading.load(self._source, self.__choices, self._enable_fallback))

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
        session = self._session
        try:
            return session.run(output_names, input_feed, run_options)
        except Unusable as reason:
            return self._run_elsewhere(
                session, reason, lambda other: other.run(output_names, input_feed, run_options)
            )

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: background.Callback,
        user_data: object,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread runs, and calls callback(results, user_data, "" or the error).

        The arrays of the feed must not change until then.
        """
        names, feeds = copy.copy(output_names), dict(input_feed)
        background.start(self, lambda: self.run(names, feeds, run_options), callback, user_data)

    def release_memory(self) -> None:
        """Returns to the system the memory that earlier runs left for later ones."""
        if isinstance(self._session, _core.Session):
            self._session.release_memory()

    def fetch(self, names: Sequence[str], input_feed: Mapping[str, Any]) -> list[Any]:
        """As run(), for any values that the model names.

        They come from the run as it is, fusions and all. For one that a fused step never stores, the model is
        loaded and run a second time.
        """
        if isinstance(names, str):
            raise TypeError("The names must be a list.")
        values = self._collect(input_feed, set(names))
        for name in names:
            if name not in values:
                raise _errors.InvalidArgument(
                    f"The model has no value named {name!r} that this run computes."
                )
        return [values[name].value for name in names]

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """As run(), from OrtValues to OrtValues."""
        return io_binding.run_with_ort_values(self, output_names, input_dict_ort_values, run_options)

    def run_with_ortvaluevector(
        self,
        run_options: RunOptions | None,
        feed_names: Sequence[str],
        feeds: OrtValueVector,
        fetch_names: Sequence[str],
        fetches: OrtValueVector,
        fetch_devices: Sequence[OrtDevice],
    ) -> None:
        """Fills the tensors that `fetches` has or, if it is empty, appends new values on those devices."""
        places = fetches._places(fetch_names, fetch_devices)
        results = self._run_bound(feeds._by_name(feed_names), places, run_options)
        fetches._keep(fetch_names, dict(zip(places, results, strict=True)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        """Runs on the bound inputs, and leaves the outputs where they are bound."""
        iobinding._run(self, run_options)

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
        """Loads the model again, on these providers. If that fails, the session stays as it was."""
        choices = _pair_providers(providers, provider_options, self._enable_fallback)
        with self._switching:
            self._adopt(loading.load(self._source, choices, self._enable_fallback))
            self.__choices = choices

    def enable_fallback(self) -> None:
        """From now on, a provider that cannot be used gives a warning."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        """From now on, a provider that cannot be used raises EPFail."""
        self._enable_fallback = False

    def start_profiling(self, profile_file_prefix: str | None = None) -> None:
        """Profiles the runs from now until end_profiling(). The default prefix is that of the options."""
        with self._switching:
            if self._trace:
                raise RuntimeError("The session is being profiled already.")
            prefix = (
                self._sess_options.profile_file_prefix if profile_file_prefix is None else profile_file_prefix
            )
            self._start_trace(self._new_profiler(), prefix)

    def end_profiling(self) -> str:
        """Writes the profile and returns its file's name, or "" if the session is not being profiled."""
        with self._switching:
            if not self._trace:
                return ""
            self._trace = None
            self._attach_profiler()
            return self._write_trace() or ""

    def get_profiling_start_time_ns(self) -> int:
        """Since 1970, or 0 if the session is not being profiled."""
        return self._trace.profiler().start_time() if self._trace else 0

    def _read_options(self, snapshot: SessionOptions) -> None:
        # The default severity, which -1 stands for, may change later.
        snapshot.log_severity_level = log.effective_severity(snapshot.log_severity_level)
        self.__options_as_read = snapshot

    def _new_profiler(self) -> _core.Profiler:
        return profiling.new_profiler(self._sess_options._entries.get(_core.COUNTERS_FILE_KEY))

    def _start_trace(self, profiler: _core.Profiler, prefix: str) -> _core.Trace:
        """The trace is kept here, since it goes on when set_providers() replaces the library's session."""
        trace = self._trace = _core.Trace(profiler, os.fsdecode(prefix))
        # This also writes it at exit, or when the lock goes with the last shallow copy of the session.
        self._write_trace = weakref.finalize(self._switching, profiling.write_trace, trace)
        self._attach_profiler()
        return trace

    def _attach_profiler(self) -> None:
        if isinstance(self._session, _core.Session):
            self._session.set_profiler(self._trace.profiler() if self._trace else None)
        elif self._trace:
            warnings.warn(
                "A model on TensorRT is one engine, so the profile shows none of its runs.", stacklevel=4
            )

    def _native_session(self) -> _core.Session:
        if not isinstance(self._session, _core.Session):
            raise _errors.NotImplemented("A model on TensorRT is one engine, with no steps to look at.")
        return self._session

    def _collect(self, feeds: Mapping[str, Any], names: set[str] | None = None) -> dict[str, Seen]:
        return collect(self._native_session(), self._source, self._other_choices, feeds, names)

    def _adopt(self, loaded: loading.Loaded, stacklevel: int = 3) -> None:
        # First, since a filter may turn a warning into an error.
        for problem in loaded.problems:
            warnings.warn(as_text(problem), stacklevel=stacklevel)
        self._session = loaded.session
        self._providers = list(loaded.providers)
        self._provider_options = loaded.providers
        self._other_choices = loaded.others
        if self._trace:
            self._attach_profiler()

    def _run_elsewhere(
        self, failed: loading.Session, reason: Unusable, run: Callable[[loading.Session], list[Any]]
    ) -> list[Any]:
        """TensorRT may find only in a run that it cannot build an engine."""
        with self._switching:
            if self._session is not failed:
                return run(self._session)
            loaded = loading.yield_to_others(self._source, self._other_choices, self._enable_fallback, reason)
            # If the feeds are at fault this raises, and TensorRT keeps its place.
            results = run(loaded.session)
            self._adopt(replace(loaded, problems=loaded.problems[:1]), stacklevel=4)
            return results

    def _run_bound(
        self,
        feeds: Mapping[str, _core.OrtValue],
        bindings: dict[str, _core.OrtValue | int],
        run_options: RunOptions | None,
    ) -> list[_core.OrtValue]:
        """`bindings` has, for each wanted output, a value to fill or the device for a new one."""
        session = self._session
        try:
            return session.run_bound(feeds, bindings, run_options)
        except Unusable as reason:
            return self._run_elsewhere(
                session, reason, lambda other: other.run_bound(feeds, bindings, run_options)
            )

    def _profile(self, feeds: Mapping[str, Any], runs: int, profiler: _core.Profiler) -> "_core.Profile":
        session = self._native_session()
        session.set_profiler(profiler)
        try:
            with _progress.stage("Profiling", total=runs) as advance:
                for _ in range(runs):
                    session.run(None, feeds, None)
                    advance()
        finally:
            self._attach_profiler()
        return profiling.take_profile(profiler)

    def _profile_steps(self, feeds: Mapping[str, Any]) -> "list[_core.Step]":
        """Runs once, and describes the steps of the main graph in order."""
        steps = self._profile(feeds, 1, profiling.new_profiler())["steps"]
        return [step for step in steps if step["depth"] == 0]
