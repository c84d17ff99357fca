"""The option user_compute_stream."""

import concurrent.futures
import pickle

import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import assert_same, load, normal
from on_gpu import CUDA, load_on_gpu
from sardonyx import OrtValue
from sardonyx._tooling.internals import gpu_activity

X = normal(0, 4, 8)
ON_GPU = "p = MatMul(x, m)  y = Tanh(p)"
ON_CPU = "y = CumSum(x, axis)"


def model_of(text):
    return formula_model(text, {"x": X}, {"m": normal(1, 8, 8) / 3, "axis": np.int64(1)})


def run_bound(session, x, y):
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)


def on_device(array):
    return OrtValue.ortvalue_from_numpy(array, "cuda")


def test_runs_follow_a_stream_of_pytorch(backend):
    if backend == "emulator":
        pytest.skip("PyTorch cannot use the emulator")
    torch = pytest.importorskip("torch")
    stream, busy = torch.cuda.Stream(), torch.zeros(4096, 4096, device="cuda")
    x, y, fed = torch.zeros(4, 8, device="cuda"), on_device(X), torch.from_numpy(X).cuda()
    value = OrtValue.from_dlpack(x)
    session = load_on_gpu(model_of(ON_GPU), user_compute_stream=stream.cuda_stream)
    torch.cuda.synchronize()
    for factor in range(1, 4):
        with torch.cuda.stream(stream):
            x.copy_(fed * factor + (busy @ busy)[0, 0])
        run_bound(session, value, y)
        assert_same([y.numpy()], load(model_of(ON_GPU)).run(None, {"x": X * factor}), atol=1e-5)
    assert gpu_activity(session)["replays"] == 2


@pytest.mark.parametrize("text", [ON_GPU, ON_CPU], ids=["gpu", "cpu"])
def test_runs_read_what_the_stream_has_yet_to_write(text, emulator):
    session = load_on_gpu(model_of(text), user_compute_stream=emulator.user_stream)
    x, y = on_device(X), on_device(X)
    for seed in range(1, 4):
        fed = normal(seed, 4, 8)
        emulator.copy_later(x.data_ptr(), fed.ctypes.data, fed.nbytes)
        run_bound(session, x, y)
        assert_same([y.numpy()], load(model_of(text)).run(None, {"x": fed}), atol=1e-5)


@pytest.mark.parametrize("text", [ON_GPU, ON_CPU], ids=["gpu", "cpu"])
def test_runs_do_not_overwrite_what_the_stream_has_yet_to_read(text, emulator):
    session = load_on_gpu(model_of(text), user_compute_stream=emulator.user_stream)
    y, read = on_device(X), np.zeros_like(X)
    emulator.copy_later(read.ctypes.data, y.data_ptr(), X.nbytes)
    run_bound(session, OrtValue.ortvalue_from_numpy(X), y)
    assert np.array_equal(read, X)


def test_all_the_work_of_direct_runs_and_replays_is_on_the_stream(emulator):
    session = load_on_gpu(
        model_of(ON_GPU), user_compute_stream=emulator.user_stream, has_user_compute_stream=1
    )
    assert session.get_provider_options()[CUDA]["user_compute_stream"] == str(emulator.user_stream)
    for _ in range(3):
        # Two copies, the product and the activation.
        assert emulator.count(lambda: session.run(None, {"x": X}), "user_stream_tasks") == {
            "user_stream_tasks": 4
        }
    assert gpu_activity(session)["replays"] == 2


def test_concurrent_runs_share_the_stream(emulator):
    session, plain = (
        load_on_gpu(model_of(ON_GPU), user_compute_stream=emulator.user_stream),
        load(model_of(ON_GPU)),
    )
    feeds = [{"x": normal(seed, 4, 8)} for seed in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda feed: session.run(None, feed), feeds))
    assert_same(results, [plain.run(None, feed) for feed in feeds], atol=1e-5)


def test_a_stream_of_another_gpu_is_refused_on_loading(emulator):
    with pytest.raises(sardonyx.EPFail, match="user_compute_stream is no stream of this GPU"):
        load_on_gpu(model_of(ON_GPU), user_compute_stream=emulator.user_stream + 8)


def test_a_pickle_leaves_the_stream_behind(emulator):
    session = load_on_gpu(model_of(ON_GPU), user_compute_stream=emulator.user_stream)
    with pytest.warns(UserWarning, match="user_compute_stream is not pickled"):
        copy = pickle.loads(pickle.dumps(session))
    assert copy.get_provider_options()[CUDA]["user_compute_stream"] == "0"
