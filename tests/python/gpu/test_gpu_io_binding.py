import gc

import numpy as np
import pytest
from onnx import helper

import sardonyx
from models import assert_same, make_model, node_model, normal
from on_gpu import CUDA
from sardonyx import InvalidArgument, OrtValue

CPU = "CPUExecutionProvider"
X, W, B = normal(0, 4, 8), normal(1, 8, 8) / 3, normal(2, 8)


def open_on(model, provider=CUDA):
    return sardonyx.InferenceSession(model, providers=[provider], enable_fallback=False)


def on_device(array):
    return OrtValue.ortvalue_from_numpy(array, "cuda")


def places(session):
    return {node["op_type"]: node["provider"] for node in session._session.node_places()}


def layer(x):
    return np.tanh(x @ W + B)


def layer_model():
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Add", ["product", "b"], ["sum"]),
        helper.make_node("Tanh", ["sum"], ["y"]),
    ]
    return make_model(nodes, {"x": X}, ["y"], {"w": W, "b": B}, dynamic=True)


@pytest.fixture
def session():
    session = open_on(layer_model())
    assert set(places(session).values()) == {CUDA}
    return session


def run_bound(session, feeds, outputs):
    """`outputs` has an OrtValue or a device type for each name."""
    binding = session.io_binding()
    for name, value in feeds.items():
        binding.bind_ortvalue_input(name, value)
    for name, place in outputs.items():
        (binding.bind_output if isinstance(place, str) else binding.bind_ortvalue_output)(name, place)
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    return binding.get_outputs()


def test_a_value_on_the_device():
    value = on_device(X)
    address = value.data_ptr()
    assert (value.device_name(), value.shape(), value.__dlpack_device__()) == ("cuda", [4, 8], (2, 0))
    assert_same(np.asarray(value), X)
    for source, expected in [(-X, -X), (on_device(2 * X), 2 * X), (value, 2 * X)]:
        value.update_inplace(source)
        assert_same(value.numpy(), expected)
    assert value.data_ptr() == address
    OrtValue.ortvalue_from_numpy(host := np.zeros_like(X)).update_inplace(value)
    assert_same(host, 2 * X)
    assert_same(on_device(X[:0]).numpy(), X[:0])
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(value, copy=False)


def test_dlpack_shares_device_memory_and_keeps_it():
    original = on_device(X)
    shared = OrtValue.from_dlpack(original)
    assert (shared.device_name(), shared.data_ptr()) == ("cuda", original.data_ptr())
    del original
    gc.collect()
    on_device(-X)
    assert_same(np.from_dlpack(shared, device="cpu"), X)
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(shared, device="cpu", copy=False)


def test_a_lender_is_told_the_stream():
    value, streams = on_device(X), []

    class OldLender:
        __dlpack_device__ = value.__dlpack_device__

        def __dlpack__(self, stream=None):
            streams.append(stream)
            return value.__dlpack__()

    assert OrtValue.from_dlpack(OldLender()).data_ptr() == value.data_ptr()
    assert streams == [1]


@pytest.mark.parametrize("provider", [CUDA, CPU])
@pytest.mark.parametrize("source", ["cpu", "cuda"])
@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_inputs_and_outputs_on_either_side(provider, source, target):
    session = open_on(layer_model(), provider)
    given = OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, target)
    # Enough runs for one to be recorded and another replayed.
    for seed in range(4):
        x = normal(seed, *X.shape)
        feeds = {"x": OrtValue.ortvalue_from_numpy(x.copy(), source)}
        [made], [filled] = (run_bound(session, feeds, {"y": place}) for place in [target, given])
        assert (made.device_name(), filled.data_ptr()) == (target, given.data_ptr())
        assert_same([made.numpy(), given.numpy(), *session.run(None, feeds)], [layer(x)] * 3)
        assert_same(feeds["x"].numpy(), x)


@pytest.mark.parametrize("in_place", [False, True])
def test_an_output_is_the_next_input(session, in_place):
    value, expected = on_device(X), X
    for _ in range(5):
        [value] = run_bound(session, {"x": value}, {"y": value if in_place else "cuda"})
        expected = layer(expected)
    assert_same(value.numpy(), expected, atol=1e-4)


def test_pointers_and_shapes_change_between_runs(session):
    inputs = [normal(seed, rows, 8) for seed, rows in enumerate([4, 4, 4, 4, 300, 4, 1, 300, 0, 4])]
    pairs = [(on_device(x), on_device(np.zeros_like(x))) for x in inputs]
    binding, made = session.io_binding(), []
    for x, y in pairs:
        binding.bind_input("x", "cuda", 0, np.float32, x.shape(), x.data_ptr())
        binding.bind_output("y", "cuda", 0, np.float32, y.shape(), y.data_ptr())
        session.run_with_iobinding(binding)
        made += run_bound(session, {"x": x}, {"y": "cuda"})
    assert_same([y.numpy() for _, y in pairs] + [y.numpy() for y in made], [layer(x) for x in inputs] * 2)


def test_pointers_need_only_the_alignment_of_an_element(session):
    x, y = on_device(np.pad(X.ravel(), 1)), on_device(np.zeros(X.size + 2, np.float32))
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, X.shape, x.data_ptr() + 4)
    binding.bind_output("y", "gpu", 0, np.float32, X.shape, y.data_ptr() + 4)
    session.run_with_iobinding(binding)
    assert_same(y.numpy(), np.pad(layer(X).ravel(), 1))
    assert_same(binding.copy_outputs_to_cpu(), [layer(X)])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_values_that_both_sides_use(target):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("NonZero", ["x"], ["of_input"]),
        helper.make_node("NonZero", ["product"], ["of_product"]),
    ]
    x = X * np.array([[1], [0], [1], [0]], np.float32)
    expected = {
        "product": x @ W,
        "of_input": np.array(x.nonzero()),
        "of_product": np.array((x @ W).nonzero()),
    }
    session = open_on(make_model(nodes, {"x": x}, list(expected), {"w": W}))
    assert (places(session)["NonZero"], CUDA in places(session).values()) == (CPU, True)
    outputs = run_bound(session, {"x": on_device(x)}, dict.fromkeys(expected, target))
    assert {value.device_name() for value in outputs} == {target}
    assert_same([value.numpy() for value in outputs], list(expected.values()))


def test_a_shape_is_read_from_the_device():
    model, feeds = node_model("Reshape", [X, np.array([8, 4])])
    session = open_on(model)
    for shape in [[8, 4], [2, 16]]:
        values = dict(zip(feeds, [on_device(X), on_device(np.array(shape))], strict=True))
        assert_same(run_bound(session, values, {"out0": "cuda"})[0].numpy(), X.reshape(shape))


@pytest.mark.parametrize("source", ["cpu", "cuda"])
@pytest.mark.parametrize("targets", [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
@pytest.mark.parametrize("given", [(False, False), (False, True), (True, False), (True, True)])
def test_outputs_that_are_inputs_constants_or_each_other(source, targets, given):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    nodes += [helper.make_node("Identity", [name], [f"{name}_again"]) for name in "xwy"]
    expected = {
        name + end: array for name, array in [("x", X), ("w", W), ("y", X @ W)] for end in ["", "_again"]
    }
    session = open_on(make_model(nodes, {"x": X}, list(expected), {"w": W}))
    feeds = {"x": OrtValue.ortvalue_from_numpy(X.copy(), source)}
    outputs = {
        name: OrtValue.ortvalue_from_numpy(np.zeros_like(array), target) if is_given else target
        for (name, array), target, is_given in zip(expected.items(), targets * 3, given * 3, strict=True)
    }
    for _ in range(2):
        results = run_bound(session, feeds, outputs)
        assert tuple(value.device_name() for value in results) == targets * 3
        # Clearing each in turn would show in any other that shares its memory, or in the next run.
        for value, array in zip(results, expected.values(), strict=True):
            assert_same(value.numpy(), array)
            value.update_inplace(np.zeros_like(array))


@pytest.mark.parametrize("provider", [CUDA, CPU])
def test_two_inputs_are_swapped_in_place(provider):
    nodes = [helper.make_node("Identity", [name], [f"old_{name}"]) for name in "ab"]
    session = open_on(make_model(nodes, {"a": X, "b": X}, ["old_a", "old_b"]), provider)
    a, b = on_device(X), on_device(-X)
    run_bound(session, {"a": a, "b": b}, {"old_a": b, "old_b": a})
    assert_same([a.numpy(), b.numpy()], [-X, X])


def test_an_output_outlives_its_session():
    [value] = run_bound(open_on(layer_model()), {"x": on_device(X)}, {"y": "cuda"})
    gc.collect()
    run_bound(open_on(layer_model()), {"x": on_device(-X)}, {"y": "cuda"})
    assert_same(value.numpy(), layer(X))


def test_mistakes_are_named_and_the_session_stays_usable(session):
    x = on_device(X)
    with pytest.raises(InvalidArgument, match=r"'y'.*float32\[8, 8\]"):
        run_bound(session, {"x": x}, {"y": on_device(W)})
    with pytest.raises(InvalidArgument, match=r"'x'.*float64"):
        run_bound(session, {"x": on_device(X.astype(np.float64))}, {"y": "cuda"})
    with pytest.raises(sardonyx.Error, match=r"[Ss]tring"):
        on_device(np.array(["text"]))
    with pytest.raises(sardonyx.Error, match="1000"):
        OrtValue.ortvalue_from_numpy(X, "cuda", 1000)
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 1000, np.float32, X.shape, x.data_ptr())
    binding.bind_output("y")
    with pytest.raises(sardonyx.Error, match="1000"):
        session.run_with_iobinding(binding)
    binding.bind_ortvalue_input("x", x)
    y = on_device(X)
    for memory in [(), (np.float32, X.shape, y.data_ptr())]:
        binding.bind_output("y", "cuda", 1000, *memory)
        with pytest.raises(sardonyx.Error, match="1000"):
            session.run_with_iobinding(binding)
    assert_same(session.run(None, {"x": x}), [layer(X)])


@pytest.fixture
def torch(backend):
    if backend == "emulator":
        pytest.skip("PyTorch cannot reach the emulator's memory")
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("PyTorch has no CUDA device")
    return module


def test_pytorch_tensors_by_dlpack(torch, session):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.from_numpy(X).cuda()
        # Keeps the stream busy, so that a run that did not wait would read the old elements.
        torch.cuda._sleep(50_000_000)
        value = OrtValue.from_dlpack(x.neg_())
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "cuda")
    session.run_with_iobinding(binding)
    [result] = binding.get_outputs()
    y = torch.from_dlpack(result)
    assert (value.data_ptr(), y.data_ptr(), y.is_cuda) == (x.data_ptr(), result.data_ptr(), True)
    assert_same(y.cpu().numpy(), layer(-X))


def test_pytorch_tensors_by_pointer(torch, session):
    x = torch.from_numpy(X).cuda()
    y = torch.empty_like(x)
    binding = session.io_binding()
    binding.bind_input("x", x.device.type, x.device.index, np.float32, x.shape, x.data_ptr())
    binding.bind_output("y", y.device.type, y.device.index, np.float32, y.shape, y.data_ptr())
    for factor in [2, 4, 8]:
        torch.cuda._sleep(50_000_000)
        x *= 2
        session.run_with_iobinding(binding)
        assert_same(y.cpu().numpy(), layer(factor * X))
