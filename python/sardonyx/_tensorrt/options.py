"""The provider's options, under ONNX Runtime's names."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import NoReturn, TypeAlias

from sardonyx._errors import InvalidArgument
from sardonyx._tensorrt.errors import NAME

Shapes: TypeAlias = dict[str, tuple[int, ...]]


def refuse(option: str, problem: str) -> NoReturn:
    raise InvalidArgument(f"The option '{option}' of {NAME} {problem}.")


def _parse_flag(option: str, text: str) -> bool:
    if text.lower() not in ("0", "1", "false", "true"):
        refuse(option, f"must be True, False, 1 or 0, not {text!r}")
    return text.lower() in ("1", "true")


def _parse_number(option: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text):
        refuse(option, f"must be a whole number from 0 up, not {text!r}")
    return int(text)


def _parse_path(option: str, text: str) -> str:
    if "\0" in text:
        refuse(option, f"must be a path, not {text!r}")
    return text


def _parse_shapes(option: str, text: str) -> Shapes:
    shapes: Shapes = {}
    for entry in filter(None, map(str.strip, text.split(","))):
        # A name may hold colons. An input that is itself a shape may hold -1.
        name, _, lengths = entry.rpartition(":")
        if not name or not re.fullmatch(r"-?[0-9]{1,18}(x-?[0-9]{1,18})*", lengths):
            refuse(option, f"must look like 'image:1x3x224x224,mask:1x8', but holds {entry!r}")
        if name in shapes:
            refuse(option, f"lists {name!r} twice, but only one profile is supported")
        shapes[name] = tuple(map(int, lengths.split("x")))
    return shapes


def _show(value: bool | int | str | Shapes) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in value.items())
    return value if isinstance(value, str) else str(int(value))


@dataclass(frozen=True)
class Options:
    device_id: int = 0
    trt_fp16_enable: bool = False
    trt_engine_cache_enable: bool = False
    trt_engine_cache_path: str = ""
    trt_timing_cache_enable: bool = False
    trt_timing_cache_path: str = ""
    trt_detailed_build_log: bool = False
    trt_profile_min_shapes: Shapes = field(default_factory=dict)
    trt_profile_opt_shapes: Shapes = field(default_factory=dict)
    trt_profile_max_shapes: Shapes = field(default_factory=dict)

    @classmethod
    def parse(cls, given: Mapping[str, str]) -> "Options":
        """Passes over the options that it does not know."""
        parsers = {bool: _parse_flag, int: _parse_number, str: _parse_path, Shapes: _parse_shapes}
        known = [option for option in fields(cls) if option.name in given]
        values = {each.name: parsers[each.type](each.name, given[each.name]) for each in known}  # type: ignore[index]
        return cls(**values)  # type: ignore[arg-type]

    def report(self) -> dict[str, str]:
        return {option.name: _show(getattr(self, option.name)) for option in fields(self)}
