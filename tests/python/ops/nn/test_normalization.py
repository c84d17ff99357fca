import numpy as np
import pytest

from models import assert_at_every_level, assert_same, node_model, normal, run_node


def standardized(x, axes, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def batch_parameters(*shape):
    return [normal(1, *shape), normal(2, *shape), normal(3, *shape), normal(4, *shape) ** 2 + 0.5]


@pytest.mark.parametrize("shape", [(4,), (4, 3), (2, 3, 5), (0, 3, 2, 2), (2, 3, 2, 3, 4)])
@pytest.mark.parametrize(
    ("opset", "attributes"), [(6, {"is_test": 1}), (7, {"spatial": 1}), (9, {}), (15, {})]
)
def test_batch_norm(shape, opset, attributes):
    x, parameters = normal(0, *shape), batch_parameters(3 if shape[1:] else 1)
    scale, bias, mean, variance = (p.reshape(-1, *[1] * (len(shape) - 2)) for p in parameters)
    model, feeds = node_model("BatchNormalization", [x, *parameters], opset=opset, dynamic=True, **attributes)
    assert_at_every_level(model, feeds, [(x - mean) / np.sqrt(variance + 1e-5) * scale + bias])


def test_batch_norm_for_each_activation():
    x, (scale, bias, mean, variance) = normal(0, 2, 3, 4), batch_parameters(3, 4)
    model, feeds = node_model("BatchNormalization", [x, scale, bias, mean, variance], opset=7, spatial=0)
    assert_at_every_level(model, feeds, [(x - mean) / np.sqrt(variance + 1e-5) * scale + bias])


@pytest.mark.parametrize(("opset", "outputs", "attributes"), [(9, 5, {}), (15, 3, {"training_mode": 1})])
def test_batch_norm_in_training(opset, outputs, attributes):
    x, parameters = normal(0, 4, 3, 5), batch_parameters(3)
    scale, bias, old_mean, old_variance = parameters
    mean, variance = x.mean((0, 2)), x.var((0, 2))
    y = np.float32(standardized(x, (0, 2)) * scale[:, None] + bias[:, None])
    expected = [y, 0.75 * old_mean + 0.25 * mean, 0.75 * old_variance + 0.25 * variance, mean, variance]
    arguments = {"opset": opset, "outputs": outputs, "momentum": 0.75, **attributes}
    assert_at_every_level(
        *node_model("BatchNormalization", [x, *parameters], **arguments), expected[:outputs]
    )


def test_half_precision_batch_norm_does_not_overflow():
    x, one = np.float16([[60000], [60032]]), np.float32([1])
    y = run_node("BatchNormalization", [x, 4 * one, 0 * one, 60000 * one, one], epsilon=0.0)
    assert_same(y, [np.float16([[0], [128]])])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("parameter_shape", [(), (4,), (3, 1), (1, 3, 4), (2, 1, 4)])
def test_layer_norms_broadcast_their_parameters(axis, parameter_shape):
    x, scale, bias = normal(0, 2, 3, 4), normal(1, *parameter_shape), normal(2, *parameter_shape)
    axes = tuple(range(axis % 3, 3))
    y = np.float32(standardized(x, axes) * scale + bias)
    expected = [y, x.mean(axes, keepdims=True), (x.var(axes, keepdims=True) + 1e-5) ** -0.5]
    assert_at_every_level(*node_model("LayerNormalization", [x, scale, bias], outputs=3, axis=axis), expected)
    inverse = ((x * x).mean(axes, keepdims=True) + 1e-5) ** -0.5
    assert_at_every_level(*node_model("RMSNormalization", [x, scale], axis=axis), [x * inverse * scale])
    simplified = node_model("SimplifiedLayerNormalization", [x, scale], outputs=2, axis=axis, opset=14)
    assert_at_every_level(*simplified, [x * inverse * scale, inverse])


def test_a_large_mean_does_not_drown_the_variance():
    x, ones = np.float32([[[9999, 10001] * 32]]), np.ones(64, np.float32)
    expected = [x - 10000]
    assert_at_every_level(*node_model("LayerNormalization", [x, ones]), expected)
    assert_at_every_level(*node_model("InstanceNormalization", [x, ones[:1], 0 * ones[:1]]), expected)
    assert_at_every_level(*node_model("MeanVarianceNormalization", [x], axes=[-1]), expected)


def test_rms_norm_takes_the_type_of_its_scale():
    y = run_node("RMSNormalization", [np.float16([[300, -300]]), np.float64([1, 2])])
    assert_same(y, [np.float64([[1, -2]])])


def test_layer_norm_of_no_rows():
    assert_at_every_level(
        *node_model("LayerNormalization", [normal(0, 0, 4), normal(1, 4)]), [normal(0, 0, 4)]
    )


@pytest.mark.parametrize("shape", [(2, 6), (2, 6, 5), (1, 6, 2, 3, 2)])
@pytest.mark.parametrize(("opset", "count"), [(18, 2), (21, 6)])
def test_group_norm(shape, opset, count):
    x, scale, bias = normal(0, *shape), normal(1, count), normal(2, count)
    y = (
        standardized(x.reshape(shape[0], 2, -1), 2).reshape(shape[0], count, -1) * scale[:, None]
        + bias[:, None]
    )
    model, feeds = node_model("GroupNormalization", [x, scale, bias], num_groups=2, opset=opset, dynamic=True)
    assert_at_every_level(model, feeds, [np.float32(y.reshape(shape))])


@pytest.mark.parametrize("size", [1, 2, 3, 4, 99])
@pytest.mark.parametrize("shape", [(2, 5, 3), (1, 5, 2, 3)])
def test_lrn_windows(size, shape):
    x = normal(0, *shape)
    sums = [(x[:, max(c - (size - 1) // 2, 0) : c + size // 2 + 1] ** 2).sum(1) for c in range(5)]
    model, feeds = node_model("LRN", [x], size=size, alpha=0.5, beta=0.6, bias=2.0)
    assert_at_every_level(model, feeds, [x / (2 + 0.5 / size * np.stack(sums, 1)) ** 0.6])


@pytest.mark.parametrize(("p", "norm"), [(1, 7), (2, 5)])
def test_lp_norm_of_extreme_magnitudes(p, norm):
    x = np.float64([[3], [-4]]) * [1, 1e300, 1e-300, 0]
    assert_same(
        run_node("LpNormalization", [x], p=p, axis=0), [np.float64([[3], [-4]]) / norm * [1, 1, 1, 0]]
    )


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("width", [5, 150])
def test_lp_norm_of_short_and_long_lines(p, axis, width):
    x = normal(0, 3, 19, width)
    lines = np.moveaxis(x, axis, -1)
    lines[0, 0], lines[1, 1] = 0, 3e38
    lines[2, 2] *= 1e-42
    norms = np.linalg.norm(np.float64(x), p, axis, keepdims=True)
    expected = np.float32(x / np.where(norms == 0, 1, norms))
    lines[0, 1, 2] = np.moveaxis(expected, axis, -1)[0, 1] = np.nan
    assert_same(run_node("LpNormalization", [x], p=p, axis=axis), [expected], rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("op_type", "shapes", "attributes", "message"),
    [
        (
            "BatchNormalization",
            [(3,), (3,), (1,), (3,)],
            {},
            r"input 3 has the shape \[1\], but must have \[3\]",
        ),
        ("BatchNormalization", [(3,)] * 4, {"outputs": 3}, "only training mode"),
        ("LayerNormalization", [(2, 2, 3, 4)], {}, "does not broadcast"),
        ("LayerNormalization", [(4,)], {"axis": 3}, "axis"),
        ("InstanceNormalization", [(3,), (2,)], {}, "each of the 3 channels"),
        ("GroupNormalization", [(3,), (3,)], {"num_groups": 2}, "3 channels cannot be split into 2 groups"),
        ("LpNormalization", [], {"p": 3}, "must be 1 or 2"),
        ("LRN", [], {"size": 0}, "must be positive"),
    ],
)
def test_normalization_rejects(op_type, shapes, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, [normal(0, 2, 3, 4), *(normal(1, *shape) for shape in shapes)], **attributes)
