"""Sequences and optionals."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from models import LEVELS, assert_at_every_level, assert_same, ints, make_model, normal, run

A, B, C = normal(0, 1, 2), normal(1, 3, 2), normal(2, 0, 2)
CONSTRUCT = make_node("SequenceConstruct", ["a", "b"], ["ab"])


def check(nodes, feeds, **expected):
    for dynamic in (False, True):
        assert_at_every_level(
            make_model(nodes, feeds, list(expected), dynamic=dynamic), feeds, expected.values()
        )


def test_editing_a_sequence_leaves_the_original():
    nodes = [
        CONSTRUCT,
        make_node("SequenceInsert", ["ab", "c", "last"], ["acb"]),
        make_node("SequenceErase", ["acb"], ["ac"]),
        make_node("SequenceAt", ["ab", "last"], ["item"]),
        make_node("SequenceLength", ["acb"], ["length"]),
        make_node("Identity", ["ab"], ["same"]),
    ]
    feeds = {"a": A, "b": B, "c": C, "last": np.array(-1, np.int32)}
    check(nodes, feeds, acb=[A, C, B], ac=[A, C], item=B, length=np.int64(3), same=[A, B])


def test_items_are_not_taken_to_have_equal_shapes():
    nodes = [
        CONSTRUCT,
        make_node("SequenceAt", ["ab", "zero"], ["first"]),
        make_node("SequenceAt", ["ab", "one"], ["second"]),
        make_node("Shape", ["second"], ["shape"]),
        make_node("Expand", ["first", "shape"], ["y"]),
    ]
    check(nodes, {"a": A, "b": B, "zero": np.array(0), "one": np.array(1)}, y=A.repeat(3, 0))


def test_items_outlive_the_memory_of_intermediate_values():
    nodes = [
        make_node("Neg", ["a"], ["negated"]),
        make_node("SequenceConstruct", ["negated"], ["kept"]),
        make_node("Abs", ["a"], ["later"]),
        make_node("SequenceInsert", ["kept", "later"], ["both"]),
        make_node("ConcatFromSequence", ["both"], ["y"], axis=-1, new_axis=1),
    ]
    check(nodes, {"a": B}, y=np.stack([-B, abs(B)], -1))


@pytest.mark.parametrize(
    ("x", "split", "expected"),
    [(B, np.array(2), [B[:2], B[2:]]), (B, np.int32([0, 3]), [C, B]), (B, None, list(B)), (C, None, [])],
)
def test_split_to_sequence(x, split, expected):
    feeds = {"x": x} if split is None else {"x": x, "split": split}
    check([make_node("SplitToSequence", list(feeds), ["parts"], keepdims=0)], feeds, parts=expected)


def test_optionals_hold_a_value_or_nothing():
    tensor_type = helper.make_tensor_type_proto(TensorProto.FLOAT, [2])
    nodes = [
        make_node("Optional", [], ["nothing"], type=tensor_type),
        make_node("Optional", ["a"], ["something"]),
        make_node("Identity", ["nothing"], ["still_nothing"]),
        make_node("OptionalHasElement", ["still_nothing"], ["no"]),
        make_node("OptionalHasElement", ["something"], ["yes"]),
        make_node("OptionalGetElement", ["something"], ["content"]),
    ]
    model = make_model(nodes, {"a": A}, ["nothing", "no", "yes", "content"])
    for level in LEVELS:
        nothing, *rest = run(model, {"a": A}, level)
        assert nothing is None
        assert_same(rest, [np.False_, np.True_, A])


EMPTY = make_node("SequenceEmpty", [], ["empty"])
NOTHING = make_node("Optional", [], ["nothing"], type=helper.make_tensor_type_proto(TensorProto.FLOAT, [2]))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([CONSTRUCT, make_node("SequenceAt", ["ab", "n"], ["y"])], "position -3 is out of range"),
        ([CONSTRUCT, make_node("SequenceInsert", ["ab", "a", "n"], ["y"])], "sequence of 2 items"),
        ([CONSTRUCT, make_node("SequenceInsert", ["ab", "n"], ["y"])], "cannot hold both float32 and int64"),
        ([CONSTRUCT, make_node("ConcatFromSequence", ["ab"], ["y"], axis=0, new_axis=1)], "cannot stack"),
        ([EMPTY, make_node("SequenceErase", ["empty"], ["y"])], "no item to erase"),
        ([EMPTY, make_node("ConcatFromSequence", ["empty"], ["y"], axis=0)], "no items to join"),
        ([make_node("SplitToSequence", ["b", "n"], ["y"])], "must be positive"),
        ([make_node("SplitToSequence", ["b", "sizes"], ["y"])], "do not add up"),
        ([NOTHING, make_node("OptionalGetElement", ["nothing"], ["y"])], "optional is empty"),
    ],
)
def test_bad_arguments_are_explained(nodes, message):
    feeds = {"a": A, "b": B, "n": np.array(-3), "sizes": ints(1, 1)}
    with pytest.raises(Exception, match=message):
        run(make_model(nodes, feeds, ["y"]), feeds)
