import gc
import weakref

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper

import sardonyx
from models import LEVELS, assert_same, describe, load, make_model, node_model, normal
from peer import load_peer
from sardonyx import InvalidArgument, OrtValue

X, W = normal(0, 2, 3), normal(1, 3, 3)
wrap = OrtValue.ortvalue_from_numpy


def product_model():
    """Gives x @ W and -x, for any number of rows."""
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["product"]),
        helper.make_node("Neg", ["x"], ["negative"]),
    ]
    model = make_model(nodes, {"x": X}, ["product", "negative"], {"w": W}, opset=18)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    return model


def at(array):
    """The arguments that describe an array by its address."""
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@pytest.fixture(params=[sardonyx, onnxruntime], ids=lambda module: module.__name__)
def ort(request):
    return request.param


@pytest.fixture
def either(ort):
    return (load if ort is sardonyx else load_peer)(product_model())


@pytest.fixture
def session():
    return load(product_model())


def test_outputs_come_in_the_order_of_binding(either):
    binding = either.io_binding()
    binding.bind_cpu_input("x", X)
    for name in ["negative", "product", "negative"]:
        binding.bind_output(name)
    assert [value.has_value() for value in binding.get_outputs()] == [False, False]
    binding.synchronize_inputs()
    either.run_with_iobinding(binding)
    binding.synchronize_outputs()
    assert_same(binding.copy_outputs_to_cpu(), [-X, X @ W])
    assert_same([value.numpy() for value in binding.get_outputs()], [-X, X @ W])


def test_each_run_reads_and_fills_the_given_memory(ort, either):
    x, product, negative = np.zeros((3, 2, 3), np.float32)
    binding = ort.IOBinding(either)
    binding.bind_input("x", "cpu", 0, TensorProto.FLOAT, x.shape, x.ctypes.data)
    binding.bind_output("product", *at(product))
    binding.bind_ortvalue_output("negative", ort.OrtValue.ortvalue_from_numpy(negative))
    for seed in range(2):
        x[...] = normal(seed, 2, 3)
        either.run_with_iobinding(binding)
        assert_same([product, negative], [x @ W, -x])
    assert [value.data_ptr() for value in binding.get_outputs()] == [
        product.ctypes.data,
        negative.ctypes.data,
    ]


def test_ort_values_are_feeds(ort, either):
    feeds = {"x": ort.OrtValue.ortvalue_from_numpy(X)}
    assert_same(either.run(None, feeds), [X @ W, -X])
    for names, expected in [(None, [X @ W, -X]), (["negative", "product", "negative"], [-X, X @ W, -X])]:
        assert_same([value.numpy() for value in either.run_with_ort_values(names, feeds)], expected)


def test_bindings_are_replaced_and_cleared(either):
    binding = either.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("product")
    either.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    assert binding.get_outputs() == []
    binding.bind_cpu_input("x", W)
    binding.bind_output("negative")
    either.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [-W])
    binding.clear_binding_inputs()
    with pytest.raises((InvalidArgument, RuntimeError), match=r"[Mm]issing"):
        either.run_with_iobinding(binding)


def test_a_sequence_is_an_output_and_an_input(ort):
    open_model = load if ort is sardonyx else load_peer
    model, feeds = node_model("SequenceConstruct", [X, -X], opset=18)
    session = open_model(model)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("out0")
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [[X, -X]])
    [value] = binding.get_outputs()
    assert (value.data_type(), value.element_type()) == ("seq(tensor(float))", TensorProto.FLOAT)
    assert (value.is_tensor(), value.is_tensor_sequence()) == (False, True)
    with pytest.raises((InvalidArgument, RuntimeError), match=r"[Tt]ensor"):
        value.numpy()

    join = make_model([helper.make_node("ConcatFromSequence", ["s"], ["y"], axis=0)], {}, ["y"], opset=18)
    join.graph.input.append(helper.make_tensor_sequence_value_info("s", TensorProto.FLOAT, None))
    assert_same(open_model(join).run_with_ort_values(None, {"s": value})[0].numpy(), np.concatenate([X, -X]))


def test_shapes_grow_and_earlier_outputs_stay(session):
    binding = session.io_binding()
    binding.bind_output("product")
    inputs, outputs = [normal(seed, rows, 3) for seed, rows in enumerate([1, 5, 5, 0, 400])], []
    for x in inputs:
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        outputs += binding.get_outputs()
    assert_same([value.numpy() for value in outputs], [x @ W for x in inputs])


def test_copies_are_left_alone_by_later_runs(session):
    binding = session.io_binding()
    binding.bind_cpu_input("x", x := X.copy())
    binding.bind_ortvalue_output("negative", wrap(np.zeros_like(X)))
    session.run_with_iobinding(binding)
    first = binding.copy_outputs_to_cpu()
    x += 1
    session.run_with_iobinding(binding)
    assert_same(first + binding.copy_outputs_to_cpu(), [-X, -x])


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("shift", [0, 5])
@pytest.mark.parametrize("in_place", ["square", "turned", "same"])
def test_an_output_may_have_the_memory_of_an_input(level, shift, in_place):
    original = normal(0, 40, 40)
    nodes = [
        helper.make_node("MatMul", ["x", "x"], ["square"]),
        helper.make_node("Transpose", ["x"], ["turned"]),
        helper.make_node("Identity", ["x"], ["same"]),
    ]
    expected = {"square": original @ original, "turned": original.T, "same": original}
    session = load(make_model(nodes, {"x": original}, list(expected)), level)
    memory = np.append(original, np.zeros(shift, np.float32))
    outputs = {name: np.zeros_like(original) for name in expected} | {
        in_place: memory[shift:].reshape(40, 40)
    }
    binding = session.io_binding()
    binding.bind_cpu_input("x", memory[: original.size].reshape(40, 40))
    for name, array in outputs.items():
        binding.bind_output(name, *at(array))
    session.run_with_iobinding(binding)
    assert_same(list(outputs.values()), list(expected.values()), atol=1e-4)


def test_two_inputs_may_be_swapped_in_place():
    a, b = X.copy(), -X
    nodes = [helper.make_node("Identity", [name], [f"old_{name}"]) for name in "ab"]
    session = load(make_model(nodes, {"a": a, "b": b}, ["old_a", "old_b"]))
    binding = session.io_binding()
    for name, own, other in [("a", a, b), ("b", b, a)]:
        binding.bind_cpu_input(name, own)
        binding.bind_output(f"old_{name}", *at(other))
    session.run_with_iobinding(binding)
    assert_same([a, b], [-X, X])


def test_a_new_output_shares_nothing_with_an_input_or_a_constant():
    session = load(make_model([], {"x": X}, ["x", "w"], {"w": W}))
    feeds = {"x": wrap(X.copy())}
    for _ in range(2):
        outputs = [value.numpy() for value in session.run_with_ort_values(None, feeds)]
        assert_same(outputs, [X, W])
        for output in outputs:
            output.fill(0)


def test_an_output_whose_shape_depends_on_data_is_filled():
    model, _ = node_model("NonZero", [x := np.array([0, 3, 0, 1], np.float32)])
    session, found = load(model), np.zeros((1, 2), np.int64)
    binding = session.io_binding()
    binding.bind_cpu_input("in0", x)
    binding.bind_output("out0", *at(found))
    session.run_with_iobinding(binding)
    assert found.tolist() == [[1, 3]]
    x[0] = 1
    with pytest.raises(InvalidArgument, match="out0"):
        session.run_with_iobinding(binding)


def test_an_overridable_initializer_is_bound():
    model = product_model()
    model.graph.input.append(describe("w", W))
    session, product = load(model), np.zeros_like(X)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("w", 2 * W)
    binding.bind_output("product", *at(product))
    session.run_with_iobinding(binding)
    assert_same(product, 2 * X @ W)


def test_strings_are_bound():
    text = np.array(["a", "bc"], object)
    session = load(node_model("Concat", [text, text], axis=0)[0])
    binding = session.io_binding()
    binding.bind_cpu_input("in0", text)
    binding.bind_cpu_input("in1", text[::-1])
    binding.bind_ortvalue_output(
        "out0", joined := OrtValue.ortvalue_from_shape_and_type([4], TensorProto.STRING)
    )
    session.run_with_iobinding(binding)
    assert joined.numpy().tolist() == ["a", "bc", "bc", "a"]


def test_an_empty_tensor_may_have_a_null_pointer(session):
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, [0, 3], 0)
    binding.bind_output("product", "cpu", 0, np.float32, [0, 3], 0)
    session.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X[:0]])


def test_a_binding_holds_its_arrays_until_it_is_cleared(session):
    binding, arrays = session.io_binding(), [X.copy(), np.zeros_like(X)]
    alive = [weakref.ref(array) for array in arrays]
    binding.bind_cpu_input("x", arrays[0])
    binding.bind_ortvalue_output("negative", wrap(arrays[1]))
    del arrays
    gc.collect()
    session.run_with_iobinding(binding)
    assert_same(alive[1](), -X)
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    assert [reference() is None for reference in alive] == [True, True]


def test_an_output_outlives_its_session():
    [value] = load(product_model()).run_with_ort_values(["product"], {"x": wrap(X)})
    gc.collect()
    load(product_model()).run(None, {"x": -X})
    assert_same(value.numpy(), X @ W)


def test_a_bound_run_is_terminated(session):
    binding, options = session.io_binding(), sardonyx.RunOptions()
    binding.bind_cpu_input("x", X)
    binding.bind_output("product")
    options.terminate = True
    with pytest.raises(sardonyx.Fail, match="terminate"):
        session.run_with_iobinding(binding, options)


def test_mistakes_in_binding_are_named(session):
    binding, address = session.io_binding(), X.ctypes.data
    read_only = wrap(np.frombuffer(bytes(24), np.float32))
    for mistake, message in [
        (lambda: binding.bind_cpu_input("y", X), "no input 'y'. Its inputs are: 'x'"),
        (lambda: binding.bind_output("x"), "no output 'x'. Its outputs are: 'product', 'negative'"),
        (lambda: binding.bind_output("product", "tpu"), "not 'tpu'"),
        (lambda: binding.bind_output("product", buffer_ptr=address), "needs an element_type and a shape"),
        (lambda: binding.bind_output("product", "cpu", 0, np.float32, [2, 3], 0), "'product'. .* is null"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], 0), "'x'. .* is null"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [2, 3], -4), "not an address"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [1, 3], address + 2), "not aligned"),
        (lambda: binding.bind_input("x", "cpu", 0, np.float32, [-1, 3], address), "negative length"),
        (lambda: binding.bind_input("x", "cpu", 0, TensorProto.STRING, [1], address), "Strings"),
        (lambda: binding.bind_input("x", "cpu", 0, TensorProto.INT4, [1], address), "ml_dtypes"),
        (lambda: binding.bind_ortvalue_output("product", read_only), "read-only"),
        (lambda: session.run_with_iobinding(binding), "No output is bound"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            mistake()
    for mistake in [
        lambda: binding.bind_ortvalue_input("x", X),
        lambda: binding.bind_ortvalue_output("product", X),
        lambda: session.run_with_ort_values(None, {"x": X}),
    ]:
        with pytest.raises(TypeError, match="must be an OrtValue, not ndarray"):
            mistake()


@pytest.mark.parametrize(
    "wrong", [np.zeros((2, 3), np.int32), np.zeros((3, 2), np.float32), np.zeros(5, np.float32)]
)
def test_memory_of_another_type_or_shape_is_refused_and_not_written(session, wrong):
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("product", *at(wrong))
    with pytest.raises(InvalidArgument, match=rf"'product'.*{wrong.dtype}"):
        session.run_with_iobinding(binding)
    assert not wrong.any()
    binding.bind_output("product")
    binding.bind_input("x", *at(wrong))
    with pytest.raises(InvalidArgument, match=r"'x' must be float32\[rows, 3\]"):
        session.run_with_iobinding(binding)
