"""The shapes for which an engine is built."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

from sardonyx._tensorrt.options import Options, refuse

Lengths: TypeAlias = tuple[int, ...]


class NetworkInput(NamedTuple):
    name: str
    #: With -1 for a dynamic axis.
    shape: Lengths
    #: Whether its values decide shapes, as the second input of a Reshape does.
    is_shape: bool

    @property
    def needs_range(self) -> bool:
        return self.is_shape or -1 in self.shape


class Range(NamedTuple):
    """Of an input's lengths, or of its values if it is a shape."""

    is_shape: bool
    least: Lengths
    best: Lengths
    most: Lengths

    def holds(self, point: Lengths) -> bool:
        return len(point) == len(self.least) and all(
            least <= value <= most for least, value, most in zip(self.least, point, self.most, strict=True)
        )

    def widened(self, point: Lengths) -> "Range":
        """TensorRT refuses a best point that the model cannot run, so that is the feed's, unmixed."""
        least, most = tuple(map(min, self.least, point)), tuple(map(max, self.most, point))
        return Range(self.is_shape, least, point, most)

    def with_room(self) -> "Range":
        """Lets each axis that has varied halve or double, so that a steady trend causes few builds."""
        least, most = list(self.least), list(self.most)
        for axis, value in enumerate(self.best):
            # In a shape, 0 and -1 are instructions and not lengths.
            if least[axis] < most[axis] and value > 0:
                least[axis] = min(least[axis], (value + 1) // 2)
                most[axis] = max(most[axis], 2 * value)
        return self._replace(least=tuple(least), most=tuple(most))


Profile: TypeAlias = dict[str, Range]


def point_of(feed: NDArray[Any], is_shape: bool) -> Lengths:
    return tuple(map(int, feed.flat)) if is_shape else feed.shape


def first_outside(profile: Profile, feeds: Mapping[str, NDArray[Any]]) -> str | None:
    outside = (name for name, span in profile.items() if not span.holds(point_of(feeds[name], span.is_shape)))
    return next(outside, None)


def widened(profile: Profile, inputs: Sequence[NetworkInput], feeds: Mapping[str, NDArray[Any]]) -> Profile:
    """The smallest profile that holds both an earlier one, which may be empty, and these feeds."""
    result = {}
    for name, _, is_shape in (each for each in inputs if each.needs_range):
        point = point_of(feeds[name], is_shape)
        result[name] = profile.get(name, Range(is_shape, point, point, point)).widened(point)
    return result


def fixed_profile(inputs: Sequence[NetworkInput], shapes: Mapping[str, Lengths]) -> Profile | None:
    """The profile of a model whose inputs can only have these `shapes`; None if that leaves anything open."""
    dynamic = [each for each in inputs if each.needs_range]
    if any(each.is_shape or each.name not in shapes for each in dynamic):
        return None
    return {name: Range(False, shapes[name], shapes[name], shapes[name]) for name, _, _ in dynamic}


def stated_shapes(options: Options) -> dict[str, dict[str, Lengths]]:
    """The three options by name, or nothing if none is given."""
    stated = {
        "trt_profile_min_shapes": options.trt_profile_min_shapes,
        "trt_profile_opt_shapes": options.trt_profile_opt_shapes,
        "trt_profile_max_shapes": options.trt_profile_max_shapes,
    }
    return stated if any(stated.values()) else {}


def stated_profile(inputs: Sequence[NetworkInput], options: Options) -> Profile:
    stated = stated_shapes(options)
    by_name = {each.name: each for each in inputs}
    for option, shapes in stated.items():
        for name, point in shapes.items():
            if name not in by_name:
                refuse(option, f"names {name!r}, but the model's inputs are {list(by_name)}")
            _check_point(option, by_name[name], point)
        if missing := [each.name for each in inputs if each.needs_range and each.name not in shapes]:
            refuse(option, f"must list every dynamic input, but lacks {missing}")
    profile = {
        each.name: Range(each.is_shape, *(shapes[each.name] for shapes in stated.values()))
        for each in inputs
        if each.needs_range
    }
    for name, span in profile.items():
        if not span.holds(span.best):
            refuse(
                "trt_profile_opt_shapes",
                f"must lie between the min and max shapes, but does not for {name!r}",
            )
    return profile


def _check_point(option: str, of: NetworkInput, point: Lengths) -> None:
    if of.is_shape:
        count = of.shape[0] if of.shape else 1
        if len(point) != count:
            refuse(
                option, f"must give the {count} values of {of.name!r}, which is a shape, not {list(point)}"
            )
    elif len(point) != len(of.shape) or any(
        length < 0 or fixed not in (-1, length) for fixed, length in zip(of.shape, point, strict=True)
    ):
        refuse(option, f"gives {list(point)} for {of.name!r}, whose shape is {list(of.shape)}")
