"""A session is shared between threads, inherited through fork, and pickled, whatever becomes of its files."""

import copy
import logging
import os
import pickle
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import sardonyx
from formulas import formula_model
from interpreter import succeeds
from models import Level, assert_same, load, normal

FEEDS = {"x": normal(0, 40, 64)}


def layer(columns, seed=1):
    text = "p = MatMul(x, w)  y = Tanh(p)"
    return formula_model(text, FEEDS, {"w": normal(seed, 64, columns)}, symbols={40: "n"})


def save(folder, columns, is_external, seed=1):
    folder.mkdir(exist_ok=True)
    (folder / "parts").mkdir(exist_ok=True)
    onnx.save(
        layer(columns, seed), folder / "model.onnx", save_as_external_data=is_external, location="parts/w"
    )
    return folder / "model.onnx"


def test_concurrent_runs_give_the_bits_of_a_lone_run():
    model = layer(96)
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [64, 96]))
    feeds = [
        {"x": normal(i, 1 + i % 7 * 9, 64)} | ({"w": normal(i, 64, 96)} if i % 2 else {}) for i in range(200)
    ]
    alone, shared = load(model), load(model, threads=2)

    def run(feed):
        if len(feed["x"]) == 1:
            shared.release_memory()
        return shared.run(None, feed)

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(run, feeds))
    assert_same(results, [alone.run(None, feed) for feed in feeds], rtol=0, atol=0)


def test_a_child_that_is_forked_amid_runs_has_all_its_threads(tmp_path):
    succeeds(f"""
import os, signal, sys, threading, warnings, numpy as np, sardonyx
warnings.simplefilter("ignore", DeprecationWarning)
options = sardonyx.SessionOptions(intra_op_num_threads=3)
session = sardonyx.InferenceSession({str(save(tmp_path, 2000, False))!r}, options)
feeds = {{"x": np.linspace(-1, 1, 64 * 64, dtype=np.float32).reshape(64, 64)}}
expected = session.run(None, feeds)
def serve():
    while True:
        session.run(None, feeds)
        session.release_memory()
for _ in range(2):
    threading.Thread(target=serve, daemon=True).start()
for _ in range(15):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        assert np.array_equal(session.run(None, feeds), expected)
        assert len(os.listdir("/proc/self/task")) == 3
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
""")


@pytest.mark.parametrize("is_external", [False, True], ids=["whole", "external"])
@pytest.mark.parametrize("columns", [8, 5000], ids=["small", "large"])
@pytest.mark.parametrize("fate", ["kept", "deleted", "replaced", "moved", "protected"])
def test_a_pickle_holds_the_model_that_was_loaded(fate, columns, is_external, tmp_path):
    folder = tmp_path / "model"
    session = sardonyx.InferenceSession(save(folder, columns, is_external))
    expected = session.run(None, FEEDS)
    if fate in ("deleted", "replaced"):
        shutil.rmtree(folder)
    for index, file in enumerate(filter(Path.is_file, list(folder.rglob("*")))):
        if fate == "moved":
            file.rename(tmp_path / f"{index}.old")
        if fate == "protected":
            file.chmod(0o400)
    if fate in ("replaced", "moved"):
        save(folder, columns, is_external, seed=2)
    pickled = pickle.dumps(session)
    session.set_providers(["CPUExecutionProvider"])
    shutil.rmtree(folder, ignore_errors=True)
    for each in (session, pickle.loads(pickled), pickle.loads(pickle.dumps(pickle.loads(pickled)))):
        assert_same(each.run(None, FEEDS), expected, rtol=0, atol=0)
        assert each.fetch(["p"], FEEDS)[0].shape == (40, columns)


def test_a_large_file_that_is_overwritten_still_runs_but_cannot_be_pickled(tmp_path):
    path = save(tmp_path, 5000, False)
    session = sardonyx.InferenceSession(path)
    expected = session.run(None, FEEDS)
    path.write_bytes(b"something else")
    assert_same(session.run(None, {"x": FEEDS["x"][:7]})[0], expected[0][:7], rtol=0, atol=0)
    with pytest.raises(sardonyx.Fail, match=r"model\.onnx' has been changed"):
        pickle.dumps(session)


def test_a_copy_of_the_same_size_and_date_does_not_pass_for_the_file(tmp_path):
    path, other = save(tmp_path / "a", 5000, False), save(tmp_path / "b", 5000, False, seed=2)
    shutil.copystat(path, other)
    session, loaded_at = sardonyx.InferenceSession(path), path.stat().st_ctime_ns
    # The clock of a file system is coarse.
    while path.stat().st_ctime_ns == loaded_at:
        shutil.copy2(other, path)
    with pytest.raises(sardonyx.Fail, match="has been changed"):
        pickle.dumps(session)
    with pytest.raises(sardonyx.Fail, match="has been changed"):
        session.set_providers(["CPUExecutionProvider"])


def touch_in_every_way(file):
    os.utime(file, (1, 1))
    os.chmod(file, file.stat().st_mode)
    os.chown(file, os.getuid(), os.getgid())
    os.link(file, f"{file}.link")
    os.unlink(f"{file}.link")
    file.rename(f"{file}.away").rename(file)
    file.write_bytes(file.read_bytes())


@pytest.mark.parametrize("layout", ["whole", "external", "many files"])
def test_only_the_bytes_of_a_file_matter(layout, tmp_path):
    path = save(tmp_path, 5000, layout == "external")
    if layout == "many files":
        text = " ".join(f"t{i + 1} = Add(t{i}, b{i})" for i in range(40))
        constants = {f"b{i}": normal(i, 40, 64) for i in range(40)}
        model = formula_model(f"t0 = Neg(x) {text} p = Neg(t40) y = Tanh(p)", FEEDS, constants)
        onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)
    session = sardonyx.InferenceSession(path)
    expected = session.fetch(["p", "y"], FEEDS)
    for file in filter(Path.is_file, list(tmp_path.rglob("*"))):
        touch_in_every_way(file)
    session.set_providers(["CPUExecutionProvider"])
    for each in (session, pickle.loads(pickle.dumps(session))):
        assert_same(each.fetch(["p", "y"], FEEDS), expected, rtol=0, atol=0)


@pytest.mark.parametrize("is_moved", [False, True], ids=["in place", "moved"])
@pytest.mark.parametrize("is_external", [False, True], ids=["whole", "external"])
@pytest.mark.parametrize("change", ["name", "weight", "truncation"])
def test_one_changed_byte_is_never_misread(change, is_external, is_moved, tmp_path):
    path = save(tmp_path, 5000, is_external)
    session = sardonyx.InferenceSession(path)
    file = tmp_path / "parts/w" if is_external else path
    content, status = file.read_bytes(), file.stat()
    with file.open("r+b") as stream:
        if change == "truncation":
            stream.truncate(100)
        else:
            place = 700_001 if change == "weight" else max(content[:999].find(b"Tanh") - 3, 0)
            stream.seek(place)
            stream.write(bytes([content[place] ^ 1]))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    if is_moved:
        file.unlink()
    for action in (pickle.dumps, lambda session: session.set_providers(["CPUExecutionProvider"])):
        with pytest.raises(sardonyx.Fail, match="has been changed"):
            action(session)


def test_a_file_that_is_replaced_just_as_it_is_loaded_again_is_not_misread(tmp_path):
    path, other = save(tmp_path / "a", 5000, False), save(tmp_path / "b", 5000, False, seed=2)
    files = sardonyx.InferenceSession(path)._source.model
    with pytest.raises(sardonyx.Fail, match="has been changed"), files.opened() as model:
        other.replace(path)
        sardonyx._core.summarize_model(model)


@pytest.mark.parametrize("is_external", [False, True], ids=["whole", "external"])
def test_sessions_hold_no_descriptors(is_external, tmp_path):
    path = save(tmp_path, 5000, is_external)
    before = len(os.listdir("/proc/self/fd"))
    sessions = [sardonyx.InferenceSession(path) for _ in range(5)]
    assert len(os.listdir("/proc/self/fd")) <= before
    assert Path("/proc/self/maps").read_text().count(str(tmp_path)) == len(sessions)
    del sessions
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()


class Labelled(sardonyx.InferenceSession):
    label = None


def test_a_pickle_keeps_the_options_and_a_subclass():
    options = sardonyx.SessionOptions(graph_optimization_level=Level.ORT_DISABLE_ALL)
    options.add_free_dimension_override_by_name("n", 40)
    options.add_initializer("w", np.zeros((64, 8), np.float32))
    session = Labelled(layer(8), options)
    session.label = "mine"
    twin = pickle.loads(pickle.dumps(session))
    assert (twin.label, twin.get_inputs()[0].shape) == ("mine", [40, 64])
    assert not twin.run(None, FEEDS)[0].any()
    assert {step["kernel"] for step in twin._profile_steps(FEEDS)} == {"portable"}


def test_a_pickle_keeps_an_initializer_as_it_was_given():
    options, weights = sardonyx.SessionOptions(), np.zeros((64, 8), np.float32)
    options.add_initializer("w", weights)
    session = sardonyx.InferenceSession(layer(8), options)
    weights[:] = 1
    assert not pickle.loads(pickle.dumps(session)).run(None, FEEDS)[0].any()


def test_a_shallow_copy_loads_nothing(tmp_path):
    path = save(tmp_path, 5000, False)
    session = Labelled(path)
    session.label = "mine"
    path.write_bytes(b"something else")
    twin = copy.copy(session)
    assert twin.label == "mine"
    assert_same(twin.run(None, FEEDS), session.run(None, FEEDS), rtol=0, atol=0)


def test_a_shallow_copy_keeps_the_profile_when_the_original_goes(tmp_path):
    options = sardonyx.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "trace"))
    twin = copy.copy(sardonyx.InferenceSession(layer(8), options))
    twin.run(None, FEEDS)
    assert "model_run" in Path(twin.end_profiling()).read_text()


def test_a_subclass_may_have_a_logger():
    session = Labelled(layer(8))
    session._logger = logging.getLogger()
    session.set_providers(["CPUExecutionProvider"])
    assert session._logger is logging.getLogger()


@pytest.mark.parametrize("columns", [8, 5000], ids=["small", "large"])
@pytest.mark.parametrize("is_replaced", [False, True], ids=["deleted", "replaced"])
def test_a_file_may_go_while_it_is_being_loaded(is_replaced, columns, tmp_path):
    path = save(tmp_path, columns, False)

    def disturb(*_):
        path.unlink()
        if is_replaced:
            save(tmp_path, columns, False, seed=2)

    # The warning comes once the engine has read the file.
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = disturb
        session = sardonyx.InferenceSession(path, providers=["NoSuchProvider"])
    with pytest.warns(UserWarning, match="NoSuchProvider"):
        twin = pickle.loads(pickle.dumps(session))
    assert_same(twin.run(None, FEEDS), session.run(None, FEEDS), rtol=0, atol=0)


def test_a_child_that_is_forked_amid_a_change_of_providers_can_change_them():
    succeeds("""
import os, signal, threading, warnings, sardonyx
session = sardonyx.InferenceSession(sardonyx.datasets.get_example("mul_1.onnx"))
inside = threading.Event()
warnings.simplefilter("ignore", DeprecationWarning)
warnings.showwarning = lambda *_: (inside.set(), threading.Event().wait())
threading.Thread(target=session.set_providers, args=[["NoSuchProvider"]], daemon=True).start()
inside.wait()
if (child := os.fork()) == 0:
    signal.alarm(10)
    session.set_providers(["CPUExecutionProvider"])
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
""")
