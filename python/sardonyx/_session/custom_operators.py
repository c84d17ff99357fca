"""The operators that a session's options bring."""

import operator
import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

from sardonyx import _core
from sardonyx._session.ort_value import ElementType

#: A length is a number, a name, or None if nothing is known of it.
Shape = Sequence[int | str | None]
ShapeRule = Callable[..., Sequence[Shape | None]]


def _checked(shape: Shape) -> list[int | str]:
    if not isinstance(shape, list | tuple):
        raise TypeError(f"A shape rule must give a list of lengths for each output, not {shape!r}.")
    return ["" if n is None else n if isinstance(n, str) else operator.index(n) for n in shape]


class Function(NamedTuple):
    domain: str
    op_type: str
    function: Callable[..., Any]
    output_types: tuple[ElementType, ...]
    output_shapes: ShapeRule | None = None

    def shapes_for(self, inputs: list[Shape | None], attributes: dict[str, Any]) -> list[Shape | None]:
        shapes = self.output_shapes(*inputs, **attributes) if self.output_shapes else []
        return [None if shape is None else _checked(shape) for shape in shapes]


@dataclass(frozen=True)
class CustomOperators:
    """The extension reads these fields."""

    #: Libraries of operators are written against the C API, so they are read through this.
    c_library: ClassVar[Path] = Path(__file__).parents[1] / "capi/libonnxruntime.so.1"

    libraries: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()

    def with_library(self, path: str | os.PathLike[str]) -> Self:
        # A bare name is for the loader to look for. A path must outlast a change of folder.
        name = os.fsdecode(path)
        library = os.path.abspath(name) if os.sep in name else name
        _core.check_custom_operators(CustomOperators(libraries=(library,)))
        return replace(self, libraries=(*self.libraries, library))

    def with_function(self, added: Function) -> Self:
        if not callable(added.function):
            raise TypeError(f"The operator {added.op_type!r} needs a function, not {added.function!r}.")
        if added.output_shapes is not None and not callable(added.output_shapes):
            raise TypeError(f"A shape rule must be a function, not {added.output_shapes!r}.")
        _core.check_custom_operators(CustomOperators(functions=(added,)))
        return replace(self, functions=(*self.functions, added))

    def weakly(self) -> Self:
        """For the engine, whose references the collector cannot see: a function may refer to its session."""
        owner = weakref.ref(self)

        def call(index: int, part: str, /, *inputs: Any, **attributes: Any) -> Any:
            if (operators := owner()) is None:
                raise ReferenceError("The session of this custom operator no longer exists.")
            return getattr(operators.functions[index], part)(*inputs, **attributes)

        functions = (
            each._replace(
                function=partial(call, index, "function"),
                output_shapes=None if each.output_shapes is None else partial(call, index, "output_shapes"),
            )
            for index, each in enumerate(self.functions)
        )
        return replace(self, functions=tuple(functions))

    def describe(self) -> dict[str, Any]:
        """In built-in types, for a pickle."""
        return {"libraries": self.libraries, "functions": tuple(map(tuple, self.functions))}

    @classmethod
    def restored(cls, description: dict[str, Any]) -> Self:
        functions = tuple(Function(*each) for each in description.get("functions", ()))
        return cls(description.get("libraries", ()), functions)
