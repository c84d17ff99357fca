"""Lets optimum's settings for quantising be imported without ONNX Runtime. Their module needs this name."""

from typing import NoReturn

__all__ = ["FusionOptions"]


class FusionOptions:
    def __new__(cls, *_: object, **__: object) -> NoReturn:
        cls.parse()

    @staticmethod
    def parse(*_: object) -> NoReturn:
        raise NotImplementedError(
            "FusionOptions are for ONNX Runtime's optimizer of transformers, which is not installed. "
            "Sardonyx fuses a model as it loads it."
        )
