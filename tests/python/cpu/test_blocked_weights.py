"""Weights that are quantised in blocks: MatMulNBits, GatherBlockQuantized and blocked DequantizeLinear."""

import ml_dtypes
import numpy as np
import pytest
from onnx.helper import make_node

from models import Level, assert_at_every_level, assert_same, ints, load, make_model, normal, run
from peer import run_peer
from sardonyx import _core

ISAS = [name + suffix for name in _core.summarize_cpu()["available_isas"] for suffix in ("", "-plain")]
INTEGERS = [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8, ml_dtypes.int2, ml_dtypes.uint2]


@pytest.fixture(params=ISAS)
def isa(request, monkeypatch):
    monkeypatch.setenv("SARDONYX_ISA", request.param)


def codes_of(seed, dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max + 1, shape).astype(dtype)


def pack(codes, bits):
    together = 8 // bits
    filled = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % together)])
    return sum(filled[..., i::together] << bits * i for i in range(together)).astype(np.uint8)


def spread(blocks, block, axis, length):
    return np.repeat(blocks.astype(np.float32), block, axis).take(range(length), axis)


def kernels_of(model, feeds):
    return [step["kernel"] for step in load(model)._profile_steps(feeds)]


def microsoft_model(op_type, inputs, fed, **attributes):
    """The inputs that `fed` does not name are constants, or omitted if None."""
    names = [name if array is not None else "" for name, array in inputs.items()]
    feeds = {name: inputs[name] for name in fed}
    constants = {name: inputs[name] for name in names if name and name not in fed}
    node = make_node(op_type, names, ["y"], domain="com.microsoft", **attributes)
    return make_model([node], feeds, ["y"], constants, opset=21), feeds


class Product:
    """The inputs of a MatMulNBits, and the matrix that they stand for."""

    def __init__(self, depth=70, columns=9, bits=4, block=32, zero_points=None, dtype=np.float32):
        blocks = -(-depth // block)
        codes = codes_of(0, np.uint8, columns, blocks * block) >> 8 - bits
        zeros = codes_of(1, np.uint8, columns, blocks) >> 8 - bits
        zeros = {None: np.full(zeros.shape, 1 << bits - 1), "packed": zeros, "float": zeros + 0.25}[
            zero_points
        ]
        scales = (normal(2, columns, blocks) / (4 << bits)).astype(dtype)
        self.inputs = {"b": pack(codes, bits).reshape(columns, blocks, -1), "scales": scales, "zeros": None}
        if zero_points:
            self.inputs["zeros"] = pack(zeros, bits) if zero_points == "packed" else zeros.astype(dtype)
        self.inputs |= {"g_idx": None, "bias": None}
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block}
        self.codes = codes[:, :depth]
        self.matrix = ((self.codes - spread(zeros, block, 1, depth)) * spread(scales, block, 1, depth)).T

    def model(self, a, fed=("a",), **attributes):
        return microsoft_model("MatMulNBits", {"a": a} | self.inputs, fed, **self.attributes | attributes)


@pytest.mark.parametrize("zero_points", [None, "packed", "float"])
@pytest.mark.parametrize(
    ("bits", "block"), [(2, 16), (4, 16), (4, 32), (4, 256), (4, 1024), (8, 32), (8, 128)]
)
def test_product_is_that_of_the_dequantised_matrix(bits, block, zero_points):
    product = Product(300, 21, bits, block, zero_points)
    bias = product.inputs["bias"] = normal(3, 21)
    for a in (normal(4, 300), normal(4, 2, 3, 300), normal(4, 0, 300)):
        assert_at_every_level(*product.model(a), [a @ product.matrix + bias])


@pytest.mark.parametrize(
    ("bits", "zero_points"), [(2, None), (4, None), (4, "packed"), (4, "float"), (8, "packed")]
)
def test_product_agrees_with_the_peer(bits, zero_points):
    model, feeds = Product(96, 20, bits, 32, zero_points).model(normal(3, 5, 96))
    assert_same(run(model, feeds), run_peer(model, feeds))


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 300])
def test_product_has_the_bits_of_a_float_one(isa, rows):
    product = Product(1000, 270, zero_points="packed")
    model, feeds = product.model(normal(3, rows, 1000))
    plain = make_model([make_node("MatMul", ["a", "b"], ["y"])], feeds, ["y"], {"b": product.matrix})
    assert kernels_of(model, feeds) == ["blocked matrix-vector" if rows == 1 else "blocked gemm"]
    assert_same(run(model, feeds, threads=3), run(plain, feeds), rtol=0, atol=0)


@pytest.mark.parametrize("bits", [4, 8])
def test_accuracy_level_4_rounds_each_block_to_bytes(isa, bits):
    product, a = Product(256, 70, bits, 64, "packed"), normal(3, 135, 4, 64) * normal(4, 135, 4, 1)
    greatest = np.abs(a).max(2, keepdims=True)
    rounded = np.rint(a * (np.float32(127) / greatest)) * (greatest / 127)
    model, feeds = product.model(a.reshape(135, 256), accuracy_level=4)
    assert_same(run(model, feeds, threads=3), [rounded.reshape(135, 256) @ product.matrix])


def test_sums_of_the_greatest_codes_do_not_saturate(isa):
    product = Product(256, 3, 8, 256)
    product.inputs |= {"b": np.full((3, 1, 256), 255, np.uint8), "scales": np.ones(3, np.float32)}
    model, feeds = product.model(np.float32([[127] * 256, [-127] * 256]), accuracy_level=4)
    assert run(model, feeds)[0].tolist() == [[127 * 127 * 256] * 3, [-127 * 127 * 256] * 3]


def test_rounding_keeps_zeros_and_hides_no_fault(isa):
    a = normal(3, 5, 70)
    a[0], a[1], a[2, 3], a[3, 69] = 0, 1e-44, np.nan, np.inf
    (y,) = run(*Product().model(a, accuracy_level=4))
    assert not y[:2].any() and not np.isfinite(y[2:4]).any() and np.isfinite(y[4]).all()


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats(dtype):
    product, a = Product(zero_points="float", dtype=dtype), normal(3, 2, 70, dtype=dtype)
    assert_at_every_level(*product.model(a), [(np.float32(a) @ product.matrix).astype(dtype)], rtol=1e-2)


def test_weights_that_are_inputs():
    product, a = Product(zero_points="packed"), normal(3, 2, 70)
    assert_at_every_level(*product.model(a, ["a", "b", "zeros"]), [a @ product.matrix])


@pytest.mark.parametrize(("order", "kernel"), [(1, "blocked gemm"), (-1, "portable")])
def test_blocks_named_by_g_idx(order, kernel):
    product, a = Product(), normal(3, 2, 70)
    blocks = product.inputs["g_idx"] = np.int32(np.arange(70)[::order] // 32)
    model, feeds = product.model(a)
    assert_at_every_level(
        model, feeds, [a @ ((product.codes - np.float32(8)) * product.inputs["scales"][:, blocks]).T]
    )
    assert kernels_of(model, feeds) == [kernel]


@pytest.mark.parametrize(
    ("inputs", "attributes", "message"),
    [
        ({}, {"block_size": 24}, "power of two"),
        ({}, {"bits": 3}, "must be 2, 4 or 8"),
        ({}, {"K": 71}, "K = 71"),
        ({}, {"N": 10}, "B must have 480 elements"),
        ({}, {"N": 1 << 62}, "'N' is"),
        ({}, {"weight_prepacked": 1}, "packed for a GPU"),
        ({"scales": np.ones(26, np.float32)}, {}, "scales must have 27"),
        ({"scales": np.ones(27, np.float16)}, {}, "scales must be float32"),
        ({"zeros": np.ones(14, np.uint8)}, {}, "zero_points must have 18"),
        ({"bias": np.ones(8, np.float32)}, {}, "bias must have 9"),
        ({"g_idx": np.zeros(69, np.int32)}, {}, "g_idx must have 70"),
        ({"g_idx": np.full(70, 3, np.int32)}, {}, "names block 3"),
    ],
)
def test_bad_product(inputs, attributes, message):
    product = Product()
    product.inputs |= inputs
    with pytest.raises(Exception, match=message):
        run(*product.model(normal(3, 2, 70), **attributes))


def dequantized(dtype, shape, axis, block, has_zero_points=True):
    """The constants of a DequantizeLinear, and its result."""
    blocks = [-(-length // block) if i == axis else length for i, length in enumerate(shape)]
    constants = {"codes": codes_of(0, dtype, *shape), "scales": normal(1, *blocks) / 64}
    values = constants["codes"].astype(np.float32)
    if has_zero_points:
        constants["zeros"] = codes_of(2, dtype, *blocks)
        values -= spread(constants["zeros"], block, axis, shape[axis])
    return constants, values * spread(constants["scales"], block, axis, shape[axis])


def gather_model(constants, indices, **attributes):
    inputs = {"codes": constants["codes"], "indices": indices} | constants
    return microsoft_model("GatherBlockQuantized", inputs, ["indices"], block_size=16, **attributes)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("gather_axis", "axis", "last"), [(0, 2, 40), (0, 2, 33), (1, 0, 4), (2, 1, 6), (-1, 2, 40)]
)
def test_gather_of_4_bit_elements(dtype, has_zero_points, gather_axis, axis, last):
    constants, table = dequantized(dtype, (18, 35, last), axis, 16, has_zero_points)
    indices = np.int32([[3, -1], [0, 3]])
    model, feeds = gather_model(constants, indices, gather_axis=gather_axis, quantize_axis=axis)
    assert_at_every_level(model, feeds, [table.take(indices, gather_axis)])


@pytest.mark.parametrize(("bits", "dtype"), [(2, ml_dtypes.uint2), (4, ml_dtypes.uint4), (8, np.uint8)])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_of_packed_bytes_agrees_with_the_peer(bits, dtype, has_zero_points):
    constants, _ = dequantized(dtype, (7, 48), 1, 16, has_zero_points)
    constants |= {name: pack(np.uint8(array), bits) for name, array in constants.items() if name != "scales"}
    model, feeds = gather_model(constants, ints(6, -7, 2, 7, -8), bits=bits)
    assert_at_every_level(model, feeds, run_peer(model, feeds))


def test_gather_of_float8_with_one_scale():
    table = normal(0, 5, 20, dtype=ml_dtypes.float8_e4m3fn)
    inputs = {"codes": table, "indices": ints(4, 1), "scales": np.float16([[0.5]])}
    model, feeds = microsoft_model("GatherBlockQuantized", inputs, ["indices"], block_size=0)
    assert_at_every_level(model, feeds, [np.float16(table[[4, 1]]) / 2])


@pytest.mark.parametrize(
    ("name", "message"), [("scales", "scales must have"), ("zeros", "zero points must have")]
)
def test_bad_gather(name, message):
    constants, _ = dequantized(ml_dtypes.int4, (7, 48), 1, 16)
    with pytest.raises(Exception, match=message):
        run(*gather_model(constants | {name: constants[name][:-1]}, ints(6)))


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize(
    ("axis", "block", "kernel"), [(0, 32, "blocked gemm"), (0, 24, "gemm"), (1, 16, "gemm")]
)
def test_blocked_dequantize_before_matmul(dtype, has_zero_points, axis, block, kernel):
    constants, matrix = dequantized(dtype, (70, 19), axis, block, has_zero_points)
    nodes = [
        make_node("DequantizeLinear", list(constants), ["w"], axis=axis, block_size=block),
        make_node("MatMul", ["x", "w"], ["y"]),
    ]
    feeds = {"x": normal(3, 2, 70)}
    model = make_model(nodes, feeds, ["y"], constants)
    assert_at_every_level(model, feeds, [feeds["x"] @ matrix], atol=1e-4)
    assert kernels_of(model, feeds) == [kernel]


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, ml_dtypes.int4])
@pytest.mark.parametrize(("depth", "is_transposed"), [(256, False), (250, True)])
@pytest.mark.parametrize("scaled", ["whole", "columns", "depth"])
def test_large_matrix_without_blocks_stays_quantised(dtype, depth, is_transposed, scaled):
    codes = codes_of(0, dtype, depth, 270)
    shape = {"whole": (), "columns": (270,), "depth": (depth,)}[scaled]
    scales, zeros = np.float32(normal(1, *shape) / 64), np.asarray(codes_of(2, dtype, *shape))
    place = (depth, 1) if scaled == "depth" else shape
    matrix = (codes.astype(np.float32) - zeros.astype(np.float32).reshape(place)) * scales.reshape(place)
    axis = int((scaled == "depth") == is_transposed)
    nodes = [
        make_node("DequantizeLinear", ["codes", "scales", "zeros"], ["w"], axis=axis),
        make_node("Gemm", ["x", "w"], ["y"], transB=int(is_transposed)),
    ]
    feeds = {"x": normal(3, 2, depth)}
    constants = {"codes": codes.T if is_transposed else codes, "scales": scales, "zeros": zeros}
    model = make_model(nodes, feeds, ["y"], constants)
    assert_at_every_level(model, feeds, [feeds["x"] @ matrix], atol=1e-3)
    assert kernels_of(model, feeds) == ["gemm" if scaled == "depth" else "blocked gemm"]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_table_that_serves_as_embedding_and_head_stays_quantised(dtype):
    constants, table = dequantized(dtype, (11, 40), 1, 16)
    nodes = [
        make_node("DequantizeLinear", list(constants), ["w"], axis=1, block_size=16),
        make_node("Gather", ["w", "tokens"], ["x"]),
        make_node("Gemm", ["x", "w"], ["y"], transB=1),
    ]
    feeds = {"tokens": ints(3, -1)}
    model = make_model(nodes, feeds, ["y"], constants)
    assert_at_every_level(model, feeds, [table[[3, -1]] @ table.T], atol=1e-3)
    session = load(model, Level.ORT_ENABLE_BASIC)
    assert [step["op_type"] for step in session._profile_steps(feeds)] == [
        "GatherBlockQuantized",
        "MatMulNBits",
    ]
    with pytest.raises(Exception, match="index 11 is out of range"):
        session.run(None, {"tokens": ints(3, 11)})
