"""Functions of each element, with broadcasting, and conversions."""

from collections.abc import Iterator

import numpy as np
from onnx import TensorProto, helper

from operator_cases.arrays import Free, below, between, flags, floats, values, weights
from operator_cases.case import MICROSOFT, Case, formula, node

ROWS = Free(384)
MATRIX = (ROWS, 768)
SIDE = Free(80)

OF_ANY_NUMBER = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish IsInf IsNaN
    LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tanh ThresholdedRelu"""
OF_FRACTIONS = "Acos Asin Atanh Log Reciprocal Sqrt Tan"
OF_DOUBLES = "Abs Cos Exp Floor Log Neg Reciprocal Relu Round Sigmoid Sin Sqrt Tanh"

BROADCASTS = [
    ((1, 48, SIDE, SIDE), (48, 1, 1)),
    (MATRIX, (768,)),
    (MATRIX, (ROWS, 1)),
    (MATRIX, ()),
    ((ROWS, 1), (1, 768)),
    ((Free(100_000), 3), (3,)),
    ((Free(60_000), 4), (Free(60_000), 1)),
    ((Free(300), 1, 2), (1, Free(400), 2)),
    ((2, 12, Free(128), Free(128)), (2, 1, 1, Free(128))),
]


def unary() -> Iterator[Case]:
    for op_type in OF_ANY_NUMBER.split():
        yield node(op_type, floats(*MATRIX))
    for op_type in OF_FRACTIONS.split():
        yield node(op_type, between(0.05, 0.95, *MATRIX))
    for op_type in OF_DOUBLES.split():
        yield node(op_type, between(0.05, 4, *MATRIX, dtype="float64"))
    for op_type in ["Abs", "Neg", "Sign"]:
        yield from (node(op_type, values(dtype, *MATRIX)) for dtype in ["int32", "int64"])
    yield node("Acosh", between(1, 9, *MATRIX))
    yield node("Gelu", floats(*MATRIX), approximate="tanh")
    yield node("Swish", floats(*MATRIX), opset=24)
    yield node("Sigmoid", floats(*MATRIX, dtype="float16"))
    yield node("Abs", values("int16", *MATRIX))
    yield node("IsInf", floats(*MATRIX, dtype="float64"))
    yield node("Not", flags(*MATRIX))
    yield node("BitwiseNot", values("int32", *MATRIX))
    yield node("PRelu", floats(1, 48, SIDE, SIDE), weights(48, 1, 1))
    for dtype in ["float32", "float64", "int32", "int64", "uint8"]:
        yield node("Clip", values(dtype, *MATRIX), np.dtype(dtype).type(0), np.dtype(dtype).type(6))
    for op_type in ["Gelu", "QuickGelu"]:
        yield node(op_type, floats(*MATRIX), domain=MICROSOFT)
    for op_type in ["BiasGelu", "FastGelu"]:
        yield node(op_type, floats(*MATRIX), weights(768), domain=MICROSOFT)


def binary() -> Iterator[Case]:
    for dtype in ["float32", "float64", "int32", "int64"]:
        for op_type in ["Add", "Sub", "Mul", "Div", "Max", "Min", "Equal", "Less"]:
            yield node(op_type, values(dtype, *MATRIX), values(dtype, *MATRIX))
    for op_type in ["Greater", "GreaterOrEqual", "LessOrEqual"]:
        yield from (node(op_type, values(t, *MATRIX), values(t)) for t in ["float32", "int64"])
    for left, right in BROADCASTS:
        yield from (node("Mul", values(t, *left), values(t, *right)) for t in ["float32", "int64"])
    yield from (node("Add", values(t, *MATRIX), values(t, *MATRIX)) for t in ["float16", "uint8"])
    yield from (node("Less", values(t, *MATRIX), values(t, *MATRIX)) for t in ["float16", "int16"])
    yield from (node("Div", values(t, *MATRIX), values(t, *MATRIX)) for t in ["int8", "int16", "uint32"])
    yield node("Pow", values("int64", *MATRIX), 2.0)
    for op_type in ["And", "Or", "Xor"]:
        yield node(op_type, flags(*MATRIX), flags(*MATRIX))
    yield node("And", flags(4, 1, ROWS, 1), flags(4, 1, 1, ROWS))
    for op_type in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]:
        yield from (node(op_type, values(t, *MATRIX), values(t, *MATRIX)) for t in ["uint8", "int64"])
    yield node("BitShift", values("uint8", *MATRIX), np.uint8(4), direction="RIGHT")
    yield node("BitShift", values("uint32", *MATRIX), below(8, *MATRIX, dtype="uint32"), direction="LEFT")
    yield node("Mod", values("int64", *MATRIX), 7)
    yield node("Mod", floats(*MATRIX), 0.7, fmod=1)
    yield from (node("Pow", between(0.1, 4, *MATRIX), exponent) for exponent in [2.0, 3.0, 0.5, -0.75])
    yield node("Pow", 10_000.0, between(0, 1, *MATRIX))
    yield node("Pow", floats(*MATRIX, dtype="float64"), np.float64(2))
    for op_type in ["Sum", "Mean", "Max"]:
        yield node(op_type, *[floats(*MATRIX)] * 3)
    for dtype in ["float32", "int64", "uint8"]:
        yield node("Where", flags(*MATRIX), values(dtype, *MATRIX), values(dtype, *MATRIX))
    yield node("Where", flags(2, 1, 1, Free(128)), -1e9, floats(2, 12, Free(128), Free(128)))


def conversions() -> Iterator[Case]:
    def cast(source: str, target: str) -> Case:
        data = flags(*MATRIX) if source == "bool" else between(0, 100, *MATRIX, dtype=source)
        return node("Cast", data, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))

    for dtype in ["float16", "float64", "int32", "int64", "uint8", "bool"]:
        yield from (cast("float32", dtype), cast(dtype, "float32"))
    for dtype in ["int32", "bool"]:
        yield from (cast("int64", dtype), cast(dtype, "int64"))
    yield node("CastLike", values("int16", *MATRIX), floats(1))
    yield node(
        "QuantizeLinear", floats(*MATRIX, dtype="float16"), np.float16(0.03), np.int8(0), tolerance=0.02
    )
    for dtype in ["uint8", "int8", "uint16"]:
        zero = np.dtype(dtype).type(3)
        yield node("QuantizeLinear", floats(*MATRIX), 0.03, zero, tolerance=0.01)
        yield node("DequantizeLinear", values(dtype, *MATRIX), 0.03, zero)
    for name in ["INT4", "FLOAT8E4M3FN"]:
        number = getattr(TensorProto, name)
        text = f"q = QuantizeLinear <output_dtype = {number}> (x0, x1) y0 = DequantizeLinear(q, x1)"
        yield formula(f"QuantizeLinear to {name} and back", text, floats(*MATRIX), 0.3, tolerance=0.2)
    scales, zeros = np.linspace(0.01, 0.05, 48, dtype=np.float32), np.zeros(48, np.int8)
    yield node("QuantizeLinear", floats(1, 48, SIDE, SIDE), scales, zeros, tolerance=0.01)
    yield node("DequantizeLinear", values("int8", 1, 48, SIDE, SIDE), scales, zeros)
    yield node("DynamicQuantizeLinear", floats(*MATRIX), outputs=3, tolerance=0.01)
    coding = [0.05, np.uint8(60)]
    codes = [values("uint8", *MATRIX), *coding]
    for op_type in ["QLinearAdd", "QLinearMul"]:
        yield node(op_type, *codes, *codes, *coding, domain=MICROSOFT, tolerance=0.01)
    for op_type in ["QLinearSigmoid", "QLinearLeakyRelu"]:
        yield node(op_type, *codes, *coding, domain=MICROSOFT, tolerance=0.02)


def cases() -> list[Case]:
    return [*unary(), *binary(), *conversions()]
