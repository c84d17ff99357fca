"""The cache of prepared weights may be rebuilt, but is never misread."""

import os
import pickle
import shutil
import signal
import stat
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import sardonyx
from formulas import formula_model
from interpreter import python
from models import Level, assert_same, ints, normal

# The table is read as it is, and the matrix is packed.
WEIGHTS = {"table": normal(0, 256, 128), "w": normal(1, 128, 256)}
FEEDS = {"ids": ints(*range(256))}
ENTRY_MEGABYTES = 0.27


def dense_model(**changed):
    return formula_model(
        "e = Gather(table, ids)  y = MatMul(e, w)", FEEDS, WEIGHTS | changed, symbols={256: "n"}
    )


class Cache:
    def __init__(self, folder, capfd):
        self.folder, self.capfd, self.log = folder, capfd, ""

    def load(self, model, options=None, providers=None, megabytes=""):
        """Leaves in `log` what the session said."""
        options = options or sardonyx.SessionOptions()
        options.log_severity_level = 1
        options.add_session_config_entry("sardonyx.cache_dir", str(self.folder))
        options.add_session_config_entry("sardonyx.cache_megabytes", str(megabytes))
        self.capfd.readouterr()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            session = sardonyx.InferenceSession(model, options, providers)
        self.log = self.capfd.readouterr().err + "".join(f"Warning: {warning.message}" for warning in caught)
        return session

    def outcome(self):
        if "Warning" in self.log or "are mapped" not in self.log:
            return "unused"
        return "written" if "are written" in self.log else "found"

    def check(self, model, outcome, **settings):
        """Asserts the bits that the model gives without a cache."""
        actual = self.load(model, **settings).run(None, FEEDS)
        assert self.outcome() == outcome, self.log
        assert_same(actual, sardonyx.InferenceSession(model).run(None, FEEDS), rtol=0, atol=0)

    def entries(self):
        return sorted(self.folder.glob("*.sardonyx-weights"))


@pytest.fixture
def cache(tmp_path, capfd):
    return Cache(tmp_path / "new/cache", capfd)


@pytest.fixture
def path(tmp_path):
    onnx.save(dense_model(), tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def save_external(model, path):
    onnx.save(model, path, save_as_external_data=True, location="weights")


def mapped_files():
    return [line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()]


def in_process(cache, path, before=""):
    """Prints the sum of the answer, with the cache named by the environment."""
    code = f"""import os, resource, signal, numpy, sardonyx
os.environ["SARDONYX_CACHE_DIR"] = {str(cache.folder)!r}
model = open({str(path)!r}, "rb").read()
{before}
session = sardonyx.InferenceSession(model, sardonyx.SessionOptions(log_severity_level=1))
print(session.run(None, {{"ids": numpy.arange(256)}})[0].sum())"""
    return python("-c", code)


def printed_answer(path):
    return f"{sardonyx.InferenceSession(path).run(None, FEEDS)[0].sum()!s}\n"


def test_weights_are_written_once_and_then_mapped(cache, path):
    cache.check(path, "written")
    [entry] = cache.entries()
    assert sum(array.nbytes for array in WEIGHTS.values()) <= entry.stat().st_size <= ENTRY_MEGABYTES * 1e6
    cache.check(shutil.copy(path, path.with_name("copy.onnx")), "found")
    session = cache.load(path, sardonyx.SessionOptions(intra_op_num_threads=3))
    assert cache.outcome() == "found"
    assert mapped_files().count(str(entry)) == 1
    del session
    assert str(entry) not in mapped_files()


def test_only_the_owner_has_access(cache, path):
    mask = os.umask(0)
    try:
        cache.check(path, "written")
    finally:
        os.umask(mask)
    modes = [stat.S_IMODE(file.stat().st_mode) for file in [cache.folder, *cache.folder.iterdir()]]
    assert modes == [0o700, 0o600, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o1777])
def test_a_folder_that_others_can_write_to_is_refused(cache, path, mode):
    cache.check(path, "written")
    cache.folder.chmod(mode)
    cache.check(path, "unused")
    assert "other users can write" in cache.log


def test_an_entry_that_others_can_write_to_is_replaced(cache, path):
    cache.check(path, "written")
    cache.entries()[0].chmod(0o666)
    cache.check(path, "written")


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("form", ["file", "external", "bytes"])
def test_one_changed_weight_misses_with_the_same_size_and_time(cache, tmp_path, form, name):
    changed = WEIGHTS[name].copy()
    changed[100, 100] += 1
    path, spare = tmp_path / "model.onnx", tmp_path / "spare/model.onnx"
    spare.parent.mkdir()
    save = save_external if form == "external" else onnx.save
    save(dense_model(), path)
    save(dense_model(**{name: changed}), spare)
    cache.check(path.read_bytes() if form == "bytes" else path, "written")
    target = path.with_name("weights") if form == "external" else path
    before = target.stat()
    with target.open("r+b") as file:
        file.write(spare.with_name(target.name).read_bytes())
    os.utime(target, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert target.stat().st_size == before.st_size
    for outcome in ("written", "found"):
        cache.check(path.read_bytes() if form == "bytes" else path, outcome)


@pytest.mark.parametrize("way", ["initializer", "tensor", "file"])
def test_weights_that_the_options_give_are_part_of_the_key(cache, tmp_path, way):
    path = tmp_path / "model.onnx"
    save_external(dense_model(), path)
    for step, outcome in [(1, "written"), (2, "written"), (1, "found")]:
        w = WEIGHTS["w"].copy()
        w[100, 100] += step
        value, options = sardonyx.OrtValue.ortvalue_from_numpy(w), sardonyx.SessionOptions()
        content = WEIGHTS["table"].tobytes() + w.tobytes()
        if way == "initializer":
            options.add_initializer("w", value)
        elif way == "tensor":
            options.add_external_initializers(["w"], [value])
        else:
            options.add_external_initializers_from_files_in_memory(["weights"], [content], [len(content)])
        assert_same(cache.load(path, options).run(None, FEEDS), [WEIGHTS["table"] @ w], atol=1e-4)
        assert cache.outcome() == outcome


def test_other_circumstances_have_entries_of_their_own(cache, path, monkeypatch):
    flushing, fixed = sardonyx.SessionOptions(), sardonyx.SessionOptions()
    flushing.add_session_config_entry("session.set_denormal_as_zero", "1")
    fixed.add_free_dimension_override_by_name("n", 256)
    basic = sardonyx.SessionOptions(graph_optimization_level=Level.ORT_ENABLE_BASIC)
    for options in (None, flushing, fixed, basic):
        cache.check(path, "written", options=options)
    cache.check(path, "written", providers=[("CPUExecutionProvider", {"round_each_node": "1"})])
    monkeypatch.setenv("SARDONYX_ISA", "baseline")
    cache.check(path, "written")
    assert len(cache.entries()) == 6


def test_another_build_has_an_entry_of_its_own(cache, path, tmp_path):
    assert "are written" in in_process(cache, path).stderr
    [library] = {Path(file) for file in mapped_files() if Path(file).name.startswith("libsardonyx.so")}
    content, message = library.read_bytes(), b"this build of the engine"
    for replacement, is_new in [(message, False), (message.upper(), True)]:
        other = tmp_path / library.name
        other.write_bytes(content.replace(message, replacement))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LD_PRELOAD", f"{os.environ.get('LD_PRELOAD', '')} {other}")
            result = in_process(cache, path)
        assert ("are written" in result.stderr, result.stdout) == (is_new, printed_answer(path))


def test_a_cut_or_damaged_entry_is_rebuilt(cache, path):
    cache.check(path, "written")
    [entry] = cache.entries()
    good = entry.read_bytes()
    places = [*range(0, 100, 4), *range(100, len(good), 30011), len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 64]) + good[at + 1 :] for at in places]
    for bad in [b"", good[:10], good[:4096], good[:-1], good + b"\0", bytes(len(good)), *flipped]:
        entry.write_bytes(bad)
        cache.check(path, "written")
        assert entry.read_bytes() == good


def test_an_entry_under_anothers_name_is_rebuilt(cache, path):
    cache.check(path, "written")
    [entry] = cache.entries()
    cache.check(dense_model(w=-WEIGHTS["w"]).SerializeToString(), "written")
    [other] = set(cache.entries()) - {entry}
    other.replace(entry)
    cache.check(path, "written")


def test_a_damaged_secret_only_costs_the_entries(cache, path):
    cache.check(path, "written")
    (cache.folder / "sardonyx-secret").write_bytes(b"")
    cache.check(path, "written")
    cache.check(path, "found")


def test_a_folder_that_cannot_be_made_gives_a_warning(cache, path):
    for cache.folder in (path, path / "below"):
        cache.check(path, "unused")
        assert "The cache of prepared weights is not used" in cache.log


def test_a_full_disk_gives_a_warning(cache, path):
    result = in_process(cache, path, "resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))")
    assert result.stdout == printed_answer(path)
    assert "The prepared weights are not cached" in result.stderr
    assert [file.name for file in cache.folder.iterdir()] == ["sardonyx-secret"]


def test_a_killed_writer_leaves_no_entry(cache, path):
    """The system kills it in the middle of the file."""
    before = """resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)"""
    killed = in_process(cache, path, before)
    assert (killed.returncode, cache.entries()) == (-signal.SIGXFSZ, [])
    leftover = cache.folder / ".sardonyx-0123456789abcdef.partial"
    leftover.touch()
    os.utime(leftover, (0, 0))
    cache.check(path, "written")
    assert not leftover.exists()


def test_a_read_only_folder_serves_what_it_has(cache, path, tmp_path):
    other = tmp_path / "other.onnx"
    onnx.save(dense_model(w=-WEIGHTS["w"]), other)
    in_process(cache, path)
    for file in [*cache.folder.iterdir(), cache.folder]:
        file.chmod(0o555)
    # Root may write anywhere, so it becomes another user, who cannot pass through the folders above.
    become_another = f"""if os.geteuid() == 0:
    os.environ["SARDONYX_CACHE_DIR"] = f"/proc/self/fd/{{os.open({str(cache.folder)!r}, os.O_RDONLY)}}"
    os.seteuid(65534)"""
    for model, message in [(path, "are mapped"), (other, "are not cached")]:
        result = in_process(cache, model, become_another)
        assert (message in result.stderr, result.stdout) == (True, printed_answer(model)), result.stderr
    cache.folder.chmod(0o700)


def test_several_writers_at_once_end_with_one_entry(cache, path):
    options = sardonyx.SessionOptions()
    options.add_session_config_entry("sardonyx.cache_dir", str(cache.folder))
    with ThreadPoolExecutor(6) as pool:
        processes = [pool.submit(in_process, cache, path) for _ in range(2)]
        sessions = list(pool.map(sardonyx.InferenceSession, [path.read_bytes()] * 4, [options] * 4))
    expected = printed_answer(path)
    assert [process.result().stdout for process in processes] == [expected] * 2
    assert [f"{session.run(None, FEEDS)[0].sum()!s}\n" for session in sessions] == [expected] * 4
    [entry] = cache.entries()
    assert mapped_files().count(str(entry)) == 4
    assert len(list(cache.folder.iterdir())) == 2


def test_the_entries_used_least_recently_make_room(cache):
    first, second, third = (dense_model(w=WEIGHTS["w"] + n).SerializeToString() for n in range(3))
    limit = 2.5 * ENTRY_MEGABYTES
    cache.check(first, "written", megabytes=limit)
    evicted = cache.load(second, megabytes=limit)
    bystander = cache.folder / "notes.txt"
    bystander.write_bytes(bytes(10**6))
    for file in cache.folder.iterdir():
        os.utime(file, (0, 0))
    for model, outcome in [(first, "found"), (third, "written"), (first, "found")]:
        cache.check(model, outcome, megabytes=limit)
    assert (len(cache.entries()), bystander.exists()) == (2, True)
    assert_same(evicted.run(None, FEEDS), sardonyx.InferenceSession(second).run(None, FEEDS), rtol=0, atol=0)
    cache.check(second, "unused", megabytes=0.1)
    assert ("the cache's limit is 0.1 MB" in cache.log, len(cache.entries())) == (True, 2)


def test_an_empty_option_overrules_the_environment(cache, path, monkeypatch):
    monkeypatch.setenv("SARDONYX_CACHE_DIR", str(cache.folder))
    folder, cache.folder = cache.folder, ""
    cache.load(path)
    assert (cache.outcome(), folder.exists()) == ("unused", False)


@pytest.mark.parametrize("megabytes", ["", 0])
@pytest.mark.parametrize("is_overridable", [False, True])
def test_a_session_outlasts_its_models_file(cache, path, is_overridable, megabytes):
    """Loading reads weights in the file's own pages, and a session keeps all of an overridable one."""
    model = dense_model()
    if is_overridable:
        model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [128, 256]))
    onnx.save(model, path)
    session = cache.load(path, megabytes=megabytes)
    path.write_bytes(b"")
    assert_same(session.run(None, FEEDS), [WEIGHTS["table"] @ WEIGHTS["w"]], atol=1e-4)
    if is_overridable:
        [negated] = session.run(None, FEEDS | {"w": -WEIGHTS["w"]})
        assert_same(negated, WEIGHTS["table"] @ -WEIGHTS["w"], atol=1e-4)


def test_a_cached_session_can_read_its_model_again(cache, path):
    """An empty batch breaks an assumption, and a large model is then prepared anew from its file."""
    text = """e = Gather(table, ids)  p = MatMul(e, w)
        s = Shape(ids)  to = Concat<axis = 0>(s, wide)  y = Reshape(p, to)"""
    constants = WEIGHTS | {"w": normal(1, 128, 8192), "wide": [8192]}
    onnx.save(formula_model(text, FEEDS, constants, symbols={256: "n"}), path)
    for outcome in ("written", "found"):
        cache.check(path, outcome)
        session = cache.load(path)
        assert session.run(None, {"ids": ints()})[0].shape == (0, 8192)
        copy = pickle.loads(pickle.dumps(session))
        assert_same(copy.run(None, FEEDS), session.run(None, FEEDS), rtol=0, atol=0)


def codes(seed, *shape, dtype=np.int8):
    return np.random.default_rng(seed).integers(0, 256, shape).astype(dtype)


QUANTIZED = "q, s, z = DynamicQuantizeLinear(x)"
LAYERS = {
    "winograd": ("y = Conv<pads = [1, 1, 1, 1]>(x, w)", (1, 64, 16, 16), {"w": normal(1, 64, 64, 3, 3)}),
    "transposed": ("y = ConvTranspose(x, w)", (1, 64, 4, 4), {"w": normal(1, 64, 64, 3, 3)}),
    "separable": (
        "p = Conv(x, w)  y = Conv<group = 256, pads = [1, 1, 1, 1]>(p, d)",
        (1, 64, 32, 32),
        {"w": normal(1, 256, 64, 1, 1), "d": normal(2, 256, 1, 3, 3)},
    ),
    "folded": (
        "y = Gemm<transB = 1, alpha = 0.5>(x, w)",
        (3, 128),
        {"w": normal(1, 256, 128)},
    ),
    "half": ("f = Cast<to = 1>(w)  y = MatMul(x, f)", (3, 256), {"w": normal(1, 256, 256, dtype=np.float16)}),
    "infinite": (
        "r = Relu(x)  y = MatMul(r, w)",
        (64, 256),
        {"w": np.where(normal(1, 256, 256) > 3, np.float32(np.inf), np.float32(1))},
    ),
    "recurrent": ("y = LSTM<hidden_size = 64>(x, w, w)", (3, 2, 64), {"w": normal(1, 1, 256, 64)}),
    "int8": (f"{QUANTIZED}  y = MatMulInteger(q, w, z)", (9, 256), {"w": codes(1, 256, 256)}),
    "small int8": (f"{QUANTIZED}  y = MatMulInteger(q, w, z)", (9, 256), {"w": codes(1, 256, 256) // 2}),
    "int8 image": (f"{QUANTIZED}  y = ConvInteger(q, w, z)", (1, 64, 9, 9), {"w": codes(1, 128, 64, 3, 3)}),
    **{
        f"int4 at level {level}": (
            "y = com.microsoft.MatMulNBits<K = 512, N = 256, block_size = 32,"
            f" accuracy_level = {level}>(x, w, s)",
            (5, 512),
            {"w": codes(1, 256, 16, 16, dtype=np.uint8), "s": normal(2, 256 * 16)},
        )
        for level in (0, 4)
    },
    "branches": (
        "m = ReduceMax<keepdims = 0>(x)  c = Cast<to = 9>(m)  spare = Identity(w)  y = If(c)"
        " <then_branch = a () => (u) {u = MatMul(x, w)},"
        " else_branch = b () => (v) {n = Neg(x)  v = MatMul(n, w)}>",
        (3, 128),
        {"w": normal(1, 128, 256)},
    ),
}


@pytest.mark.parametrize("layer", LAYERS)
def test_every_kind_of_weight_keeps_its_bits(cache, path, layer):
    text, shape, weights = LAYERS[layer]
    feeds = {"x": normal(0, *shape)}
    model = formula_model(text, feeds, weights)
    expected = sardonyx.InferenceSession(model).run(None, feeds)
    # This moves the weights to each alignment within the file.
    for padding in range(4):
        model.producer_name = "x" * (padding + 1)
        onnx.save(model, path)
        for outcome in ("written", "found"):
            np.testing.assert_array_equal(cache.load(path).run(None, feeds), expected)
            assert cache.outcome() == outcome
