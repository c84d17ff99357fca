"""Descriptions of a case's inputs. The elements are drawn only when the case is built."""

import dataclasses
from collections.abc import Callable

import numpy as np

Shape = tuple[int, ...]
SMALL_LENGTH = 24


class Free(int):
    """A length that a quick test may shorten, because the case fits together at any value of it."""


def resolve(length: int, small: bool) -> int:
    return min(int(length), SMALL_LENGTH) if small and isinstance(length, Free) else int(length)


@dataclasses.dataclass(frozen=True)
class Array:
    dtype: str
    shape: Shape
    # From a generator, the shape, and whether the case is small.
    draw: Callable[[np.random.Generator, Shape, bool], np.ndarray]
    is_constant: bool = False

    def __str__(self) -> str:
        return f"{'const ' if self.is_constant else ''}{self.dtype}[{','.join(map(str, self.shape))}]"

    def make(self, generator: np.random.Generator, small: bool) -> np.ndarray:
        shape = tuple(resolve(length, small) for length in self.shape)
        return np.asarray(self.draw(generator, shape, small)).astype(self.dtype)


@dataclasses.dataclass(frozen=True)
class Map:
    """A dict from the numbers below `size` to floats."""

    size: int

    def __str__(self) -> str:
        return f"map[{self.size}]"

    def make(self, generator: np.random.Generator) -> dict[int, float]:
        return dict(enumerate(generator.random(self.size).tolist()))


def constant(array: Array) -> Array:
    return dataclasses.replace(array, is_constant=True)


def floats(*shape: int, dtype: str = "float32", deviation: float = 1) -> Array:
    return Array(dtype, shape, lambda rng, shape, _: rng.standard_normal(shape, np.float32) * deviation)


def weights(*shape: int, dtype: str = "float32") -> Array:
    return constant(floats(*shape, dtype=dtype, deviation=0.05))


def between(low: float, high: float, *shape: int, dtype: str = "float32") -> Array:
    return Array(dtype, shape, lambda rng, shape, _: rng.uniform(low, high, shape))


def below(bound: int, *shape: int, dtype: str = "int64") -> Array:
    """Integers from 0, such as indices."""
    return Array(dtype, shape, lambda rng, shape, small: rng.integers(resolve(bound, small), size=shape))


def distinct(bound: int, *shape: int) -> Array:
    """Indices that do not repeat, so that the order of a scatter's writes does not matter."""
    return Array("int64", shape, lambda rng, shape, small: rng.choice(resolve(bound, small), shape, False))


def flags(*shape: int, share: float = 0.5) -> Array:
    return Array("bool", shape, lambda rng, shape, _: rng.random(shape) < share)


def values(dtype: str, *shape: int) -> Array:
    """Ordinary elements of any type of number. Integers are never zero."""
    if dtype == "bool":
        return flags(*shape)
    return floats(*shape, dtype=dtype) if "float" in dtype else between(1, 100, *shape, dtype=dtype)


def words(*shape: int, length: int = 1) -> Array:
    """Texts of `length` words each, from a vocabulary of a thousand."""

    def draw(rng: np.random.Generator, shape: Shape, _: bool) -> np.ndarray:
        rows = rng.integers(1000, size=(int(np.prod(shape)), length))
        return np.reshape([" ".join(f"word{number}" for number in row) for row in rows], shape)

    return Array("object", shape, draw)


def boxes(*shape: int, extent: float) -> Array:
    """Pairs of corners in a square image, along a further axis."""

    def draw(rng: np.random.Generator, shape: Shape, _: bool) -> np.ndarray:
        corners = rng.uniform(0, 0.7 * extent, (*shape[:-1], 2))
        return np.concatenate([corners, corners + rng.uniform(0.03, 0.28, corners.shape) * extent], -1)

    return Array("float32", (*shape, 4), draw)
