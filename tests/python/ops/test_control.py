"""If, Loop, Scan and SequenceMap. The subgraphs state no types, so all that is known of them is inferred."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from models import assert_at_every_level, assert_same, ints, load, make_model, normal, run
from text_models import parse

TRUE, FALSE = np.array(True), np.array(False)
X = np.float32([1, -2])


def node(op_type, inputs, outputs, **attributes):
    """Names are separated by spaces, and "-" is an omitted one."""
    names = ["" if name == "-" else name for name in inputs.split()]
    return make_node(op_type, names, outputs.split(), **attributes)


def graph(inputs, outputs, *nodes):
    untyped = [
        [helper.make_empty_tensor_value_info(name) for name in names.split()] for names in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "body", *untyped)


def check(nodes, values, expected, **arguments):
    """Runs with the values as inputs of fixed and of symbolic shapes, and as constants."""
    values = {name: np.asarray(value) for name, value in values.items()}
    for feeds, constants, dynamic in [(values, {}, False), (values, {}, True), ({}, values, False)]:
        model = make_model(nodes, feeds, list(expected), constants, dynamic=dynamic, **arguments)
        assert_at_every_level(model, feeds, expected.values())


@pytest.mark.parametrize("condition", [TRUE, FALSE, np.array([True])])
def test_if_branches_may_differ_in_shape_and_return_outer_values(condition):
    twice = graph("", "twice", node("Concat", "x x", "twice", axis=0))
    nodes = [node("If", "c", "y", then_branch=twice, else_branch=graph("", "x")), node("Shape", "y", "shape")]
    y = np.tile(X, 2) if condition else X
    check(nodes, {"c": condition, "x": X}, {"y": y, "shape": ints(len(y))})


def test_a_branch_that_is_not_taken_may_be_invalid_for_the_shapes():
    squeezed = graph("", "squeezed", node("Squeeze", "x axes", "squeezed"))
    nodes = [
        node("Size", "x", "size"),
        node("Equal", "size one", "is_single"),
        node(
            "If",
            "is_single",
            "y",
            then_branch=squeezed,
            else_branch=graph("", "same", node("Identity", "x", "same")),
        ),
    ]
    for x, y in [(X, X), (X[:1], X[0])]:
        check(nodes, {"x": x, "axes": ints(0), "one": 1}, {"y": y})


def test_state_and_outer_values_read_only_by_a_nested_graph():
    added, multiplied = (graph("", op, node(op, "state step", op)) for op in ("Add", "Mul"))
    body = graph(
        "i go state",
        "go next",
        node("Less", "i switch", "early"),
        node("If", "early", "next", then_branch=added, else_branch=multiplied),
    )
    values = {"n": 4, "start": TRUE, "x": X, "switch": 2, "step": np.float32([2, 3])}
    check([node("Loop", "n start x", "y", body=body)], values, {"y": np.float32([20, 36])})


def test_nested_loops_read_every_enclosing_scope():
    inner = graph(
        "j more sum",
        "more next",
        node("Mul", "i j", "ij"),
        node("Mul", "ij k", "term"),
        node("Add", "sum term", "next"),
    )
    outer = graph("i go total", "go subtotal subtotal", node("Loop", "i - total", "subtotal", body=inner))
    values = {"n": 4, "zero": 0, "k": 10}
    check(
        [node("Loop", "n - zero", "y all", body=outer)],
        values,
        {"y": np.int64(110), "all": ints(0, 0, 20, 110)},
    )


@pytest.mark.parametrize("trips", [0, 1, 3])
def test_a_state_may_grow(trips):
    body = graph(
        "i go state",
        "go next length",
        node("Concat", "state x", "next", axis=0),
        node("Shape", "state", "length"),
    )
    nodes = [node("Loop", "n - x", "y lengths", body=body), node("Shape", "y", "shape")]
    lengths = np.arange(1, trips + 1)[:, None] * 2
    check(
        nodes,
        {"n": trips, "x": X},
        {"y": np.tile(X, trips + 1), "lengths": lengths, "shape": ints(2 * trips + 2)},
    )


def test_a_change_of_shape_may_take_several_iterations_to_reach_a_state():
    body = graph(
        "i go a b c",
        "go doubled a b size",
        node("Concat", "a a", "doubled", axis=0),
        node("Size", "c", "size"),
    )
    check(
        [node("Loop", "n - x x x", "p q r sizes", body=body)],
        {"n": 5, "x": X},
        {"sizes": ints(2, 2, 2, 4, 8)},
    )


def test_a_state_may_change_rank():
    body = graph("i go state", "go next", node("Unsqueeze", "state axes", "next"))
    check([node("Loop", "n - x", "y", body=body)], {"n": 2, "x": X, "axes": ints(0)}, {"y": X[None, None]})


def test_the_final_state_is_not_taken_to_be_as_long_as_the_items():
    body = graph("i go state", "go next state", node("Concat", "state state", "next", axis=0))
    nodes = [
        node("Loop", "n - x", "y seen", body=body),
        node("Shape", "y", "shape"),
        node("Expand", "seen shape", "z"),
    ]
    check(nodes, {"n": 1, "x": X[:1]}, {"z": np.float32([[1, 1]])})


@pytest.mark.parametrize(
    ("inputs", "count"),
    [("n yes", 3), ("two yes", 2), ("- yes", 3), ("n -", 3), ("n no", 0), ("negative yes", 0)],
)
def test_the_trip_count_and_the_condition_end_a_loop(inputs, count):
    body = graph("i go", "more item", node("Less", "i two", "more"), node("Identity", "fixed", "item"))
    nodes = [
        node("Constant", "", "fixed", value_floats=[1.0, -2.0]),
        node("Loop", inputs, "items", body=body),
    ]
    values = {"n": 5, "two": 2, "negative": -1, "yes": TRUE, "no": FALSE}
    check(nodes, values, {"items": np.tile(X, (count, 1))})


def test_a_body_may_take_its_counter_as_a_vector():
    body = graph("i go", "go i")
    body.input[0].CopyFrom(helper.make_tensor_value_info("i", TensorProto.INT64, [1]))
    check([node("Loop", "n -", "numbers", body=body)], {"n": ints(2)}, {"numbers": ints([0], [1])})


@pytest.mark.parametrize("trips", [0, 3])
def test_a_sequence_as_state(trips):
    body = graph(
        "i go list",
        "go longer",
        node("Range", "zero i one", "ramp"),
        node("SequenceInsert", "list ramp", "longer"),
    )
    nodes = [
        node("SequenceEmpty", "", "empty", dtype=TensorProto.INT64),
        node("Loop", "n - empty", "ramps", body=body),
    ]
    check(nodes, {"n": trips, "zero": 0, "one": 1}, {"ramps": [np.arange(i) for i in range(trips)]})


def test_an_optional_as_state():
    body = graph(
        "i go last", "go next had", node("OptionalHasElement", "last", "had"), node("Optional", "i", "next")
    )
    nodes = [
        node("Optional", "", "nothing", type=helper.make_tensor_type_proto(TensorProto.INT64, [])),
        node("Loop", "n - nothing", "final flags", body=body),
        node("OptionalGetElement", "final", "y"),
    ]
    check(nodes, {"n": 3}, {"y": np.int64(2), "flags": np.array([False, True, True])})


RUNNING_SUM = graph("sum row", "next next", node("Add", "sum row", "next"))


def test_scan_along_any_axis_in_either_direction():
    rows = normal(0, 2, 4)
    sums = X[:, None] + np.cumsum(rows[:, ::-1], 1)
    backwards = {
        "scan_input_axes": [-1],
        "scan_input_directions": [1],
        "num_scan_inputs": 1,
        "body": RUNNING_SUM,
    }
    nodes = [
        node("Scan", "x rows", "total sums", **backwards),
        node(
            "Scan", "x rows", "unused flipped", scan_output_axes=[-1], scan_output_directions=[1], **backwards
        ),
    ]
    check(nodes, {"x": X, "rows": rows}, {"total": sums[:, -1], "sums": sums.T, "flipped": sums[:, ::-1]})


@pytest.mark.parametrize(
    ("outer", "state", "item", "shape"),
    [
        ("[]", "[]", "Identity(s)", (0, 0, 0)),
        ("[]", "[]", "Gather(x, i)", (0, 0)),
        ("[]", "[4, 5]", "Identity(s)", (0, 4, 5)),
        ("[a, b]", "[4, 5]", "Concat<axis = 0>(s, s)", (0, 8, 5)),
        ("[a, 5]", "[]", "Transpose(s)", (0, 5, 0)),
    ],
)
def test_a_loop_without_trips_gives_its_scan_outputs_the_rank_of_any_other(outer, state, item, shape):
    model = parse(f"""(float{outer} x, int64 trips) => (float[] y) {{
        last, y = Loop(trips, , x)
            <body = b (int64 i, bool c, float{state} s) => (bool c, float[] t, float[] item) {{
                t = Identity(s)  item = {item} }}> }}""")
    feeds = {"x": normal(0, 4, 5), "trips": np.array(0)}
    assert_at_every_level(model, feeds, [np.zeros(shape, np.float32)])
    assert run(model, feeds | {"trips": np.array(2)})[0].ndim == len(shape)


def test_scan_of_an_empty_input():
    feeds = {"x": X, "rows": normal(0, 0, 2)}
    scan = node("Scan", "x rows", "total sums", num_scan_inputs=1, scan_output_axes=[1], body=RUNNING_SUM)
    assert_at_every_level(make_model([scan], feeds, ["total", "sums"]), feeds, [X, normal(0, 2, 0)])


def test_scan_in_opset_8_has_a_batch_with_lengths():
    scan = node("Scan", "lengths x rows", "total sums", num_scan_inputs=1, directions=[1], body=RUNNING_SUM)
    values = {"lengths": ints(0, 2, 3), "x": np.float32([7, 0, 10]), "rows": np.float32([[1, 2, 3]] * 3)}
    expected = {"total": np.float32([7, 3, 16]), "sums": np.float32([[0, 0, 0], [2, 3, 0], [13, 15, 16]])}
    check([scan], values, expected, opset=8)


def test_sequence_map_reads_sequences_tensors_and_outer_values():
    body = graph("item whole", "y", node("Concat", "item whole outer", "y", axis=0))
    nodes = [node("SequenceConstruct", "a b", "ab"), node("SequenceMap", "ab a", "mapped", body=body)]
    check(
        nodes,
        {"a": ints(1), "b": ints(2, 3), "outer": ints(9)},
        {"mapped": [ints(1, 1, 9), ints(2, 3, 1, 9)]},
    )


GROWING = graph("i go state", "go next state", node("Concat", "state x", "next", axis=0))


@pytest.mark.parametrize(
    ("faulty", "message"),
    [
        (
            node("If", "flags", "y", then_branch=graph("", "x"), else_branch=graph("", "x")),
            "must have one element",
        ),
        (node("If", "flags", "y", then_branch=graph("", "x"), else_branch=graph("", "n")), "on one path"),
        (node("If", "flags", "y", then_branch=graph("", "x"), else_branch=graph("", "x x")), "give 1 and 2"),
        (node("Loop", "n - x x", "y z", body=GROWING), "2 states, but takes 3 values"),
        (node("Loop", "n - x", "z y", body=GROWING), r"cannot stack shapes \[2\] and \[4\]"),
        (node("Scan", "x x", "y z", num_scan_inputs=3, body=RUNNING_SUM), "num_scan_inputs is 3"),
        (node("Scan", "x three", "y z", num_scan_inputs=2, body=RUNNING_SUM), "lengths 2 and 3 differ"),
    ],
)
def test_faults_are_explained(faulty, message):
    feeds = {"x": X, "n": np.array(2), "flags": np.array([True, False]), "three": normal(0, 3)}
    with pytest.raises(Exception, match=message):
        run(make_model([faulty], feeds, ["y"]), feeds)


def test_steps_that_are_planned_in_the_run_follow_each_change_of_shape_or_bounds():
    nodes = [
        node("Slice", "x start end", "part"),
        node("Neg", "part", "negated"),
        node("Reshape", "negated shape", "grid"),
        node("ReduceSum", "grid axes", "y", keepdims=0),
    ]

    def feeds(start, end, rows, axis):
        bounds = {"start": ints(start), "end": ints(end), "shape": ints(rows, -1), "axes": ints(axis)}
        return {"x": np.arange(20, dtype=np.float32), **bounds}

    session = load(make_model(nodes, feeds(0, 4, 2, 0), ["y"]))
    for start, end, rows, axis in [(0, 4, 2, 0), (1, 5, 2, 0), (1, 5, 2, 1), (1, 5, 1, 1), (2, 8, 2, 1)] * 2:
        given = feeds(start, end, rows, axis)
        assert_same(session.run(None, given), [-given["x"][start:end].reshape(rows, -1).sum(axis)])


def test_batched_scan_refuses_inputs_of_different_batches():
    scan = node("Scan", "- s x", "y", num_scan_inputs=1, body=graph("a b", "c", node("Add", "a b", "c")))
    feeds = {"s": normal(0, 2, 3), "x": normal(1, 4, 5, 3)}
    with pytest.raises(Exception, match="batch sizes 4 and 2 differ"):
        run(make_model([scan], feeds, ["y"], opset=8, dynamic=True), feeds)
