"""MatMul, Gemm, Einsum, Det, GroupedMatMul and the quantised products."""

import ml_dtypes
import numpy as np
import pytest

from models import assert_at_every_level, assert_same, ints, node_model, normal, reference, run_node


def integers(seed, dtype, *shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, shape, dtype, endpoint=True)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 4, 3), (3,)),
        ((2, 1, 4, 3), (5, 3, 2)),
        ((4, 3), (2, 3, 5)),
        ((0, 3), (3,)),
        ((2, 0), (0, 3)),
        ((0, 2, 3), (1, 3, 4)),
    ],
)
def test_matmul_follows_numpy(left, right, dynamic):
    a, b = normal(0, *left), normal(1, *right)
    assert_at_every_level(*node_model("MatMul", [a, b], dynamic=dynamic), [a @ b])


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_integer_products_wrap(dtype):
    a, b, c = integers(0, dtype, 3, 4), integers(1, dtype, 4, 2), integers(2, dtype, 2)
    assert_same(run_node("MatMul", [a, b]), [a @ b])
    assert_same(run_node("Gemm", [a, b, c], alpha=3.0, beta=-1.0), [a @ b * dtype(3) - c])


def test_zero_times_infinity_is_nan():
    assert np.isnan(run_node("MatMul", [np.float32([[0, 1]]), np.float32([[np.inf], [1]])])[0]).all()


@pytest.mark.parametrize("opset", [6, 7, 13, 29])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm(opset, trans_a, trans_b):
    a, b, c = normal(0, 3, 4), normal(1, 4, 5), normal(2, 3, 1)
    inputs = [a.T.copy() if trans_a else a, b.T.copy() if trans_b else b, c]
    old = {"broadcast": 1} if opset < 7 else {}
    case = node_model("Gemm", inputs, opset=opset, transA=trans_a, transB=trans_b, alpha=0.5, beta=2.0, **old)
    assert_at_every_level(*case, [a @ b / 2 + 2 * c])


def test_gemm_ignores_c_when_beta_is_zero():
    a, b = normal(0, 2, 3), normal(1, 3, 2)
    assert_same(run_node("Gemm", [a, b, np.float32([np.nan, np.inf])], beta=0.0), [a @ b])


def test_gemm_rounds_float16_only_at_the_end():
    a = np.full((1, 4), 200, np.float16)
    assert_same(run_node("Gemm", [a, a.T.copy()], alpha=0.125), [np.float16([[20000]])])


def test_gemm_scales_integers_by_fractions():
    assert_same(run_node("Gemm", [ints([3]), ints([5]), ints(1)], alpha=0.5, beta=0.5), [ints([8])])


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bA", [(2, 3)]),
        ("i,i", [(3,), (3,)]),
        ("i,j->ji", [(2,), (3,)]),
        (",->", [(), ()]),
        ("ii", [(3, 3)]),
        ("iji,j->i", [(3, 2, 3), (2,)]),
        ("iijij->ji", [(2, 2, 3, 2, 3)]),
        ("ij->", [(2, 3)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("abcd,dcef->feba", [(2, 3, 4, 5), (5, 4, 2, 3)]),
        ("ab,bc,cd,ad->b", [(2, 3), (3, 4), (4, 5), (2, 5)]),
        ("...ij,...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
        ("abc,cd->abd", [(0, 2, 3), (3, 4)]),
        ("abc,bcd->ad", [(2, 0, 3), (0, 3, 4)]),
    ],
)
def test_einsum_follows_numpy(equation, shapes, dynamic):
    inputs = [normal(seed, *shape) for seed, shape in enumerate(shapes)]
    assert_at_every_level(
        *node_model("Einsum", inputs, equation=equation, dynamic=dynamic), [np.einsum(equation, *inputs)]
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_einsum_wraps(dtype):
    a, b = integers(0, dtype, 2, 3, 4), integers(1, dtype, 4, 2)
    assert_same(run_node("Einsum", [a, b], equation="abc,cd->da"), [np.einsum("abc,cd->da", a, b)])


def test_det():
    matrices = normal(0, 2, 3, 5, 5, dtype=np.float64)
    assert_same(run_node("Det", [matrices]), [np.linalg.det(matrices)], rtol=1e-12)
    assert_same(run_node("Det", [np.float32([[0, 1], [0, 2]])]), [np.float32(0)])
    assert_same(run_node("Det", [np.float32([[0, 1], [np.nan, 2]])]), [np.float32(np.nan)])
    assert_same(run_node("Det", [normal(0, 2, 0, 0)]), [np.float32([1, 1])])
    assert_same(run_node("Det", [np.diag([1e200, 1e200, 1e-200, 1e-200])]), [np.float64(1)])


@pytest.mark.parametrize("side", [4, 5, 8, 11, 30])
def test_det_of_several_panels(side):
    matrices = normal(side, 4, side, side, dtype=np.float64)
    expected = np.linalg.det(matrices)
    matrices[2, :, 1], expected[2] = 0, 0
    matrices[3, -1, -2], expected[3] = np.nan, np.nan
    assert_same(run_node("Det", [matrices]), [expected], rtol=1e-10)


@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(transposed):
    rows, weights, bias = normal(0, 4, 3), normal(1, 5, 3, 2), normal(2, 5, 2)
    groups = np.int32([[0, 4], [4, 4], [2, 0], [1, 2]])
    stored = weights.swapaxes(1, 2).copy() if transposed else weights
    expected = np.einsum("mk,mskn->msn", rows, weights[groups]) + bias[groups]
    assert_same(run_node("GroupedMatMul", [rows, stored, groups, bias], transB=transposed), [expected])


@pytest.mark.parametrize("depth", [0, 5, 130])
@pytest.mark.parametrize(("left", "right"), [(np.uint8, np.int8), (np.int8, np.uint8)])
def test_matmul_integer_with_zero_points_for_rows_and_columns(left, right, depth):
    a, b = integers(0, left, 2, 3, depth), integers(1, right, depth, 3)
    a_zero, b_zero = integers(2, left, 3), integers(3, right, 3)
    expected = (np.int32(a) - a_zero[:, None]) @ (np.int32(b) - b_zero)
    assert_same(run_node("MatMulInteger", [a, b, a_zero, b_zero]), [expected])
    assert_same(run_node("MatMulInteger", [a[0, 0], b[:, 0].copy()]), [np.int32(a[0, 0]) @ np.int32(b[:, 0])])


def test_matmul_integer_wraps():
    a = np.full((1, 40000), 255, np.uint8)
    assert_same(run_node("MatMulInteger", [a, a.T.copy()]), [np.int32([[255 * 255 * 40000 - 2**32]])])


def test_qlinear_matmul_with_scales_for_rows_and_columns():
    a, b = integers(0, np.uint8, 3, 6), integers(1, np.int8, 6, 3)
    a_scale, b_scale = np.float32([0.5, 0.25, 0.125]), np.float32([1, 0.5, 0.0625])
    a_zero, b_zero = np.uint8([100, 128, 3]), np.int8([0, -5, 7])
    inputs = [a, a_scale, a_zero, b, b_scale, b_zero, np.float32(16), np.int8(-3)]
    columns = [a, a_scale[:, None], a_zero[:, None], *inputs[3:]]
    assert_at_every_level(
        *node_model("QLinearMatMul", inputs), reference(*node_model("QLinearMatMul", columns))
    )


def test_qlinear_matmul_of_float8_vectors_saturates():
    float8 = ml_dtypes.float8_e4m3fn
    a, b, zero, one = (
        np.array([1.5, 2], float8),
        np.array([[0.5, 448], [0.25, 448]], float8),
        float8(0),
        np.float32(1),
    )
    assert_same(
        run_node("QLinearMatMul", [a, one, zero, b, one, zero, one, zero]), [np.array([1.25, 448], float8)]
    )


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("MatMul", [normal(0, 2, 3), normal(0, 4, 2)], {}, "3 columns.*4 rows"),
        ("MatMul", [normal(0), normal(0, 1)], {}, "scalar"),
        ("Gemm", [normal(0, 1, 3), normal(0, 3, 2), normal(0, 4, 2)], {}, r"C has the shape \[4, 2\]"),
        ("Gemm", [normal(0, 2, 2, 3), normal(0, 3, 2)], {"opset": 13}, "A must be a matrix"),
        ("Einsum", [normal(0, 2)], {"equation": "i1"}, "'1' where a letter"),
        ("Einsum", [normal(0, 2)], {"equation": "i->j"}, "'j', which no operand has"),
        ("Einsum", [normal(0, 2)], {"equation": "ij"}, "names 2 axes"),
        ("Einsum", [normal(0, 2)], {"equation": "i,i"}, "2 operands"),
        ("Einsum", [normal(0, 2, 3), normal(0, 3, 2)], {"equation": "ij,ij"}, "'i' stands for both"),
        ("Det", [normal(0, 2, 3)], {}, "square"),
        ("GroupedMatMul", [normal(0, 1, 2), normal(0, 3, 2, 2), ints([-1])], {}, "index -1 is out of range"),
        ("MatMulInteger", [np.ones((2, 2), np.uint8)] * 2 + [np.uint8([1, 2, 3])], {}, "do not fit"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, attributes, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs, **attributes)
