import numpy as np
import pytest
from onnx.helper import make_node

from models import assert_at_every_level, assert_same, make_model, normal, run, run_node

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, BATCH, WIDTH, HIDDEN = 4, 3, 5, 6


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def advance(
    cell, projected, r, r_bias, h, c, p, functions, clip=np.inf, input_forget=0, linear_before_reset=0
):
    """One step of one sample, from the standard's equations."""

    def activate(index, x):
        return functions[index](x.clip(-clip, clip))

    recurred = (r @ h + r_bias).reshape(-1, HIDDEN)
    sums = projected + recurred
    if cell == "RNN":
        return activate(0, sums[0]), c
    if cell == "GRU":
        update, reset = activate(0, sums[:2])
        gated = reset * recurred[2] if linear_before_reset else (r @ (reset * h) + r_bias)[-HIDDEN:]
        return (1 - update) * activate(1, projected[2] + gated) + update * h, c
    i = activate(0, sums[0] + p[0] * c)
    f = 1 - i if input_forget else activate(0, sums[2] + p[2] * c)
    c = f * c + i * activate(1, sums[3])
    return activate(0, sums[1] + p[1] * c) * functions[2](c), c


def recur(cell, tensors, direction, functions, **options):
    directions = len(tensors["w"])
    state = np.zeros((directions, BATCH, HIDDEN))
    bias = tensors.get("b", np.zeros((directions, 2 * GATES[cell] * HIDDEN))).reshape(directions, 2, -1)
    peepholes = tensors.get("p", np.zeros((directions, 3 * HIDDEN))).reshape(directions, 3, -1)
    y, last_h, last_c = np.zeros((STEPS, *state.shape)), state.copy(), state.copy()
    for d, n in np.ndindex(directions, BATCH):
        h, c = tensors.get("h", state)[d, n], tensors.get("c", state)[d, n]
        steps = range(tensors.get("lengths", [STEPS] * BATCH)[n])
        for t in reversed(steps) if d or direction == "reverse" else steps:
            projected = (tensors["w"][d] @ tensors["x"][t, n] + bias[d, 0]).reshape(-1, HIDDEN)
            h, c = advance(
                cell, projected, tensors["r"][d], bias[d, 1], h, c, peepholes[d], functions[d], **options
            )
            y[t, d, n], last_h[d, n], last_c[d, n] = h, h, c
    return [np.float32(array) for array in (y, last_h, last_c)][: 3 if cell == "LSTM" else 2]


def make_tensors(cell, direction="forward"):
    directions, rows = 2 if direction == "bidirectional" else 1, GATES[cell] * HIDDEN
    tensors = {
        "x": normal(0, STEPS, BATCH, WIDTH),
        "w": normal(1, directions, rows, WIDTH) / 2,
        "r": normal(2, directions, rows, HIDDEN) / 2,
        "b": normal(3, directions, 2 * rows),
        "lengths": np.int32([2, STEPS, 0]),
        "h": normal(4, directions, BATCH, HIDDEN),
    }
    lstm_only = {"c": normal(5, directions, BATCH, HIDDEN), "p": normal(6, directions, 3 * HIDDEN)}
    return tensors | lstm_only if cell == "LSTM" else tensors


def check(cell, direction="forward", layout=0, omitted=(), functions=None, activations=None, **options):
    tensors = make_tensors(cell, direction)
    names = ["" if name in omitted else name for name in tensors]
    tensors = {name: tensors[name] for name in names if name}
    defaults = [[np.tanh] if cell == "RNN" else [sigmoid, np.tanh, np.tanh]] * 2
    expected = recur(cell, tensors, direction, functions or defaults, **options)
    if layout:
        tensors |= {name: tensors[name].swapaxes(0, 1) for name in "xhc" if name in tensors}
        expected = [np.moveaxis(array, -2, 0) for array in expected]
    outputs = ["y", "last_h", "last_c"][: len(expected)]
    attributes = {
        "hidden_size": HIDDEN,
        "direction": direction,
        "layout": layout,
        **options,
        **(activations or {}),
    }
    node = make_node(cell, names, outputs, **attributes)
    constants = {name: tensors.pop(name) for name in "wrbp" if name in tensors}
    assert_at_every_level(make_model([node], tensors, outputs, constants, dynamic=True), tensors, expected)


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    "omitted", [(), ("p",), ("lengths", "p"), ("b", "lengths", "h", "c", "p")], ids="-".join
)
def test_directions_layouts_and_optional_inputs(cell, direction, layout, omitted):
    check(cell, direction, layout, omitted)


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *((cell, {"clip": 0.4}) for cell in GATES),
        ("GRU", {"linear_before_reset": 1}),
        ("LSTM", {"input_forget": 1}),
    ],
)
@pytest.mark.parametrize("omitted", [(), ("b", "p")], ids="-".join)
def test_variants(cell, options, omitted):
    check(cell, "bidirectional", omitted=omitted, **options)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Relu", lambda x: np.maximum(x, 0)),
        ("sigmoid", sigmoid),
        ("LeakyRelu", lambda x: np.maximum(x, 0.01 * x)),
        ("ThresholdedRelu", lambda x: np.where(x >= 1, x, 0)),
        ("HardSigmoid", lambda x: (0.2 * x + 0.5).clip(0, 1)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("Softsign", lambda x: x / (1 + np.abs(x))),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
    ],
)
def test_activations_with_their_defaults(name, function):
    check("RNN", functions=[[function]], activations={"activations": [name]})


def test_only_activations_with_parameters_consume_them():
    activations = {
        "activations": ["Sigmoid", "LeakyRelu", "ScaledTanh", "HardSigmoid", "Tanh", "Affine"],
        "activation_alpha": [0.1, 0.7, 0.3, 0.5],
        "activation_beta": [2.0, 0.4, -1.0],
    }
    forward = [sigmoid, lambda x: np.maximum(x, 0.1 * x), lambda x: 0.7 * np.tanh(2 * x)]
    backward = [lambda x: (0.3 * x + 0.4).clip(0, 1), np.tanh, lambda x: 0.5 * x - 1]
    check("LSTM", "bidirectional", functions=[forward, backward], activations=activations)


@pytest.mark.parametrize("wanted", [1, 2])
def test_outputs_may_be_omitted(wanted):
    tensors = {name: array for name, array in make_tensors("LSTM").items() if name in "xwr"}
    expected = recur("LSTM", tensors, "forward", [[sigmoid, np.tanh, np.tanh]])[wanted]
    node = make_node("LSTM", list(tensors), [""] * wanted + ["state"], hidden_size=HIDDEN)
    feeds = {"x": tensors.pop("x")}
    assert_same(run(make_model([node], feeds, ["state"], tensors, opset=7), feeds), [expected])


@pytest.mark.parametrize("cell", GATES)
@pytest.mark.parametrize(("steps", "batch"), [(0, 2), (2, 0)])
def test_empty_inputs(cell, steps, batch):
    weights, feeds = {name: make_tensors(cell)[name] for name in "wr"}, {"x": normal(0, steps, batch, WIDTH)}
    model = make_model([make_node(cell, ["x", "w", "r"], ["y", "h"])], feeds, ["y", "h"], weights)
    expected = [normal(0, steps, 1, batch, HIDDEN), np.zeros((1, batch, HIDDEN), np.float32)]
    assert_at_every_level(model, feeds, expected)


@pytest.mark.parametrize(
    ("changes", "attributes", "message"),
    [
        ({"lengths": np.int32([1, 5, 1])}, {}, "sequence_lens holds 5, but the input has 4 steps"),
        ({"lengths": np.int32([1, -1, 1])}, {}, "sequence_lens holds -1"),
        (
            {"h": normal(0, 1, 2, HIDDEN)},
            {},
            r"initial_h has the shape \[1, 2, 6\], but must have \[1, 3, 6\]",
        ),
        ({}, {"hidden_size": 7}, "W has the shape"),
        ({}, {"activations": ["Tanh"]}, "must name 2"),
        ({}, {"activations": ["Tanh", "Gelu"]}, "'Gelu' is not an activation"),
    ],
)
def test_recurrent_rejects(changes, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node("GRU", list((make_tensors("GRU") | changes).values()), **attributes)
