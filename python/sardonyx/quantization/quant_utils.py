"""The enumerations of onnxruntime.quantization."""

import enum
from typing import Self

__all__ = ["QuantFormat", "QuantType", "QuantizationMode"]


class _Named(enum.Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls, name: str) -> Self:
        if name not in cls.__members__:
            raise ValueError(f"{name!r} is not a {cls.__name__}. They are {', '.join(cls.__members__)}.")
        return cls[name]


class QuantizationMode(_Named):
    """Dynamic or static."""

    IntegerOps = 0
    QLinearOps = 1


class QuantFormat(_Named):
    """Operators on codes, or float operators between QuantizeLinear and DequantizeLinear."""

    QOperator = 0
    QDQ = 1


class QuantType(_Named):
    QInt8 = 0
    QUInt8 = 1
    QFLOAT8E4M3FN = 2
    QInt16 = 3
    QUInt16 = 4
    QInt4 = 5
    QUInt4 = 6

    @property
    def tensor_type(self) -> int:
        """ONNX's number for it."""
        return _TENSOR_TYPES[self.name]


_TENSOR_TYPES = {
    "QInt8": 3,
    "QUInt8": 2,
    "QFLOAT8E4M3FN": 17,
    "QInt16": 5,
    "QUInt16": 4,
    "QInt4": 22,
    "QUInt4": 21,
}
