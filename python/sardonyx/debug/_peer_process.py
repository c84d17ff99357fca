"""The script that runs ONNX Runtime for _peer.py. It must not import Sardonyx.

Its arguments are a file descriptor and the entries of sys.path. The file holds a request, and then the reply.
"""

import mmap
import pickle
import sys
from pathlib import Path
from typing import Any

_SEED = 1
_FATAL = 4
_GRAPH_FIELD, _OUTPUT_FIELD, _NAME_FIELD = 7, 12, 1


def _field(number: int, content: bytes) -> bytes:
    """A protobuf field of some length."""
    head, length = bytearray([number << 3 | 2]), len(content)
    while length >= 0x80:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*head, length]) + content


def _with_outputs(path: Path, names: list[str]) -> bytes:
    """Protobuf merges a second graph into the first. So no fault in our reader or writer reaches the peer."""
    outputs = b"".join(_field(_OUTPUT_FIELD, _field(_NAME_FIELD, name.encode())) for name in names)
    return path.read_bytes() + _field(_GRAPH_FIELD, outputs)


def _mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def _load(onnxruntime: Any, request: dict[str, Any]) -> Any:
    provider = request["provider"]
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, request["level"])
    options.intra_op_num_threads = request["threads"]
    options.log_severity_level = _FATAL
    model = request["path"]
    if request["exposed"]:
        folder = Path(model).parent
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
        # For a model in memory it follows no link out of the folder, as those of Hugging Face's cache go.
        if any((folder / name).is_symlink() for name in request["external_files"]):
            contents = [_mapped(folder / name) for name in request["external_files"]]
            options.add_external_initializers_from_files_in_memory(
                request["external_files"], contents, list(map(len, contents))
            )
        model = _with_outputs(Path(model), request["exposed"])
    # Both sessions of a comparison must draw the same random numbers.
    onnxruntime.set_seed(_SEED)
    session = onnxruntime.InferenceSession(model, options, [provider], [request["provider_options"]])
    if provider not in session.get_providers():
        raise RuntimeError(f"It has no working {provider}.")
    session.disable_fallback()
    return session


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    """The reply's stage is the last that was begun."""
    reply: dict[str, Any] = {"stage": "import"}
    try:
        import onnxruntime

        if onnxruntime.InferenceSession.__module__.partition(".")[0] == "sardonyx":
            raise ImportError("sardonyx.compat stands in for it from the start of every Python process here")
        onnxruntime.disable_telemetry_events()
        reply.update(stage="load", version=onnxruntime.__version__)
        session = _load(onnxruntime, request)
        if request["feeds"] is not None:
            reply.update(stage="run")
            names = [output.name for output in session.get_outputs()]
            reply.update(values=dict(zip(names, session.run(None, request["feeds"]), strict=True)))
    except Exception as error:
        reply.update(error=" ".join(str(error).split()))
    return reply


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    with open(int(sys.argv[1]), "r+b") as file:
        answer = _answer(pickle.load(file))
        file.seek(0)
        pickle.dump(answer, file, pickle.HIGHEST_PROTOCOL)
