"""The tuned float32 kernels, on every instruction set, against the portable kernels in float64."""

import numpy as np
import pytest
from onnx.helper import make_node

from formulas import checked_steps, formula_model
from models import assert_same, load, make_model, normal, run
from sardonyx import _core

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@pytest.fixture(autouse=True, params=_core.summarize_cpu()["available_isas"])
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)


def check(kernel, nodes, feeds, outputs, constants):
    def widened(arrays):
        return {
            name: np.float64(array) if array.dtype == np.float32 and name != "scales" else array
            for name, array in arrays.items()
        }

    expected = run(make_model(nodes, widened(feeds), outputs, widened(constants)), widened(feeds))
    model = make_model(nodes, feeds, outputs, constants)
    session = load(model)
    actual = session.run(None, feeds)
    ran = {step["kernel"] for step in session._profile_steps(feeds)}
    assert ran & (kernel if isinstance(kernel, set) else {kernel})
    assert_same(actual, [np.float32(array) for array in expected], atol=2e-5)
    assert_same(run(model, feeds, threads=3), actual, rtol=0, atol=0)


def check_recurrent(cell, rng, steps, batch, width, hidden, **attributes):
    direction, layout = str(rng.choice(["forward", "reverse", "bidirectional"])), int(rng.integers(2))
    directions, rows = 2 if direction == "bidirectional" else 1, GATES[cell] * hidden
    state = (batch, directions, hidden) if layout else (directions, batch, hidden)
    inputs = {
        "x": normal(0, batch, steps, width) if layout else normal(0, steps, batch, width),
        "w": normal(1, directions, rows, width) / width**0.5,
        "r": normal(2, directions, rows, hidden) / hidden**0.5,
        "b": normal(3, directions, 2 * rows),
        "lengths": rng.integers(0, steps + 1, batch, np.int32),
        "h": normal(4, *state),
    } | ({"c": normal(5, *state), "p": normal(6, directions, 3 * hidden)} if cell == "LSTM" else {})
    names = [name if name in "xwr" or rng.random() < 0.6 else "" for name in inputs]
    feeds = {name: inputs[name] for name in names if name}
    constants = {name: feeds.pop(name) for name in "wrb" if name in feeds and rng.random() < 0.8}
    outputs = ["y", "last_h", "last_c"][: 3 if cell == "LSTM" else 2]
    if rng.random() < 0.3:
        outputs[0] = ""
    if "activations" in attributes:
        attributes["activations"] = attributes["activations"] * directions
    node = make_node(cell, names, outputs, direction=direction, layout=layout, **attributes)
    check("recurrent", [node], feeds, [name for name in outputs if name], constants)


@pytest.mark.parametrize(
    ("cell", "attributes"),
    [
        ("RNN", {}),
        ("RNN", {"activations": ["Relu"]}),
        ("GRU", {}),
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"clip": 0.7}),
        ("LSTM", {}),
        ("LSTM", {"clip": 0.7, "input_forget": 1}),
        ("LSTM", {"activations": ["HardSigmoid", "Relu", "Sigmoid"]}),
    ],
    ids=str,
)
def test_recurrent(cell, attributes):
    rng = np.random.default_rng(0)
    for _ in range(12):
        check_recurrent(cell, rng, *rng.integers(1, [6, 15, 40, 40]).tolist(), **attributes)
    check_recurrent(cell, rng, 2, 2, 400, 390, **attributes)
    check_recurrent(cell, rng, 2, 300, 3, 5, **attributes)
    check_recurrent(cell, rng, 45, 7, 3, 5, **attributes)


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_depthwise_of_any_window(op_type, is_constant):
    rng = np.random.default_rng(0)
    for seed in range(15):
        rank, channels = seed % 3 + 1, int(rng.choice([2, 16, 37]))
        kernel, strides, dilations = rng.integers(1, [[12 // rank], [4], [3]], (3, rank))
        weights = {"w": normal(1, channels, 1, *kernel), "b": normal(2, channels)}
        feeds = {"x": normal(seed, 2, channels, *(kernel * dilations + rng.integers(2, 30 // rank, rank)))}
        attributes = {"strides": strides, "dilations": dilations, "pads": rng.integers(0, 2, 2 * rank)}
        nodes = [
            make_node(op_type, ["x", "w", "b"], ["c"], group=channels, **attributes),
            make_node("Relu", ["c"], ["y"]),
        ]
        name = "depthwise" if is_constant else "depthwise with packing"
        names = (
            {name, "depthwise in chunks", "planar"}
            if op_type == "Conv"
            else {"gemm and gather", "overlap-add"}
        )
        check(names, nodes, feeds if is_constant else feeds | weights, ["y"], weights if is_constant else {})


@pytest.mark.parametrize("groups", [1, 3])
def test_transposed_convolution_with_fed_weights(groups):
    feeds = {"x": normal(0, 2, 18, 5, 7), "w": normal(1, 18, 7, 3, 4)}
    node = make_node("ConvTranspose", ["x", "w"], ["y"], group=groups, strides=[2, 3])
    check({"gemm and gather", "overlap-add"}, [node], feeds, ["y"], {})


@pytest.mark.parametrize("length", [1, 2, 5, 16, 17])
def test_softmax_of_short_rows(length):
    x = normal(0, 700, length) * 5
    x[1, 0], x[2, -1], x[3, 0], x[4] = np.nan, np.inf, -np.inf, -np.inf
    check("softmax", [make_node("Softmax", ["x"], ["y"])], {"x": x}, ["y"], {})


@pytest.mark.parametrize("mask_shape", [(2, 1, 50, 1), (1,)])
@pytest.mark.parametrize("fill", [-3.0, -np.inf])
def test_attention_with_masks_that_broadcast_along_keys(mask_shape, fill):
    nodes = [
        make_node("MatMul", ["q", "k"], ["scores"]),
        make_node("Where", ["keep", "scores", "fill"], ["kept"]),
        make_node("Add", ["kept", "bias"], ["masked"]),
        make_node("Softmax", ["masked"], ["weights"]),
        make_node("MatMul", ["weights", "v"], ["y"]),
    ]
    feeds = {"q": normal(0, 2, 3, 50, 8), "k": normal(1, 2, 3, 8, 21), "v": normal(2, 2, 3, 21, 5)}
    for keep, bias in [(mask_shape, mask_shape), (mask_shape, (21,)), ((21,), mask_shape)]:
        masks = {"keep": normal(3, *keep) > -0.5, "bias": normal(4, *bias)}
        check("attention", nodes, feeds | masks, ["y"], {"fill": np.float32(fill)})


def test_what_follows_from_shapes_has_the_same_bits_at_any_batch_size():
    nodes = [
        make_node("Shape", ["x"], ["shape"]),
        make_node("Expand", ["angles", "shape"], ["repeated"]),
        make_node("Tanh", ["repeated"], ["y"]),
    ]
    x = normal(0, 64, 1000)
    session = load(make_model(nodes, {"x": x}, ["y"], {"angles": normal(1, 1000)}, dynamic=True))
    assert_same(session.run(None, {"x": x[:1]})[0], session.run(None, {"x": x})[0][:1], rtol=0, atol=0)


def pooled(name, rank):
    """An operator that changes nothing, but asks for channels-last."""
    return make_node("MaxPool", [name], [f"pooled_{name}"], kernel_shape=[1] * rank)


@pytest.mark.parametrize(
    "attributes",
    [{}, {"mode": "linear"}, {"mode": "cubic", "exclude_outside": 1}, {"mode": "cubic", "antialias": 1}],
    ids=str,
)
def test_resize(attributes):
    rng = np.random.default_rng(0)
    for seed in range(20):
        rank = [1, 2, 2, 3][seed % 4]
        feeds = {"x": normal(seed, 2, rng.choice([3, 16, 70]), *rng.integers(3, 12, rank))}
        scales = np.float32([1, 1, *rng.choice([0.4, 0.75, 1, 1.3, 2, 4], rank)])
        scales[-1] += np.all(scales == 1)
        transform = str(rng.choice(["half_pixel", "align_corners", "asymmetric"]))
        node = make_node(
            "Resize",
            ["pooled_x", "", "scales"],
            ["y"],
            coordinate_transformation_mode=transform,
            **attributes,
        )
        constants = {}
        (constants if seed % 3 else feeds)["scales"] = scales
        check("resize", [pooled("x", rank), node], feeds, ["y"], constants)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_into_a_concat(mode):
    nodes = [
        pooled("x", 2),
        pooled("skip", 2),
        make_node("Resize", ["pooled_x", "", "scales"], ["large"], mode=mode),
        make_node("Concat", ["pooled_skip", "large"], ["both"], axis=1),
        pooled("both", 2),
    ]
    feeds = {"x": normal(0, 2, 21, 30, 40), "skip": normal(1, 2, 5, 60, 80)}
    check("resize", nodes, feeds, ["pooled_both"], {"scales": np.float32([1, 1, 2, 2])})


@pytest.mark.parametrize("before", ["Identity(x)", "MaxPool<kernel_shape = [2, 2]>(x)"])
def test_instance_normalization_of_a_flat_channel_is_its_bias(before):
    feeds = {"x": np.full((1, 2, 224, 224), 254.9, np.float32)}
    constants = {"scale": np.ones(2, np.float32), "bias": np.float32([3, -1])}
    model = formula_model(f"p = {before}  y = InstanceNormalization(p, scale, bias)", feeds, constants)
    (y,) = load(model).run(None, feeds)
    np.testing.assert_allclose(y, np.broadcast_to(constants["bias"][:, None, None], y.shape), atol=1e-3)


def test_groups_narrower_than_a_vector_share_one():
    feeds = {"x": normal(0, 1, 12, 9, 9)}
    (step,) = [
        step
        for step in checked_steps("y = Conv<group = 6>(x, w)", feeds, {"w": normal(1, 12, 2, 3, 3)})
        if "Conv" in step["op_type"]
    ]
    assert step["kernel"].startswith("narrow groups")
