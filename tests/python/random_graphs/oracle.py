"""onnx.reference, one node at a time, with ways around the cases that it gets wrong."""

import numpy as np
from onnx import helper
from onnx.reference import ReferenceEvaluator


def reference(node, opset, inputs):
    feeds = {name: array for name, array in zip(node.input, inputs, strict=True) if name}
    infos = ([helper.make_empty_tensor_value_info(n) for n in names] for names in (feeds, node.output))
    graph = helper.make_graph([node], "node", *infos)
    return [np.asarray(array) for array in ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)]


def conv_transpose_by_groups(node, opset, inputs, group, **attributes):
    single = helper.make_node("ConvTranspose", node.input, node.output, **attributes)
    pieces = [np.split(array, group, axis) for array, axis in zip(inputs, (1, 0, 0), strict=False)]
    return np.concatenate([reference(single, opset, piece)[0] for piece in zip(*pieces, strict=True)], axis=1)


def pool(op_type, x, kernel_shape, strides, auto_pad=b"", ceil_mode=0, count_include_pad=0, **attributes):
    """A window is a box, so pooling one axis after another gives the same."""
    axes = len(kernel_shape)
    pads, dilations = attributes.get("pads", [0] * 2 * axes), attributes.get("dilations", [1] * axes)
    for axis, (size, stride, dilation) in enumerate(zip(kernel_shape, strides, dilations, strict=True), 2):
        length, span = x.shape[axis], (size - 1) * dilation + 1
        before, after = pads[axis - 2 :: axes]
        if auto_pad.startswith(b"SAME"):
            total = max(0, (length - 1) // stride * stride + span - length)
            before = (total + (auto_pad == b"SAME_LOWER")) // 2
            after = total - before
        last = length + after - span
        windows = []
        for start in range(-before, min(last + stride, length) if ceil_mode else last + 1, stride):
            taps = range(start, min(start + span, length + after), dilation)
            inside = x.take([tap for tap in taps if 0 <= tap < length], axis)
            count = len(taps) if count_include_pad else inside.shape[axis]
            windows.append(inside.max(axis) if op_type == "MaxPool" else inside.sum(axis) / count)
        x = np.stack(windows, axis)
    return x


def evaluate(node, opset, arrays):
    """The outputs of a node, given an array for each name that it reads."""
    inputs = [arrays.get(name) for name in node.input]
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "BatchNormalization":
        # Before opset 14 the reference updates the statistics, as in training.
        opset = max(opset, 14)
    if node.op_type == "ConvTranspose" and attributes["group"] > 1:
        # It mixes up the groups' weights and biases.
        return [conv_transpose_by_groups(node, opset, inputs, **attributes)]
    if node.op_type in ("MaxPool", "AveragePool"):
        # It misplaces the padding in these cases.
        has_unit_strides = node.op_type == "MaxPool" and set(attributes["strides"]) == {1}
        if has_unit_strides or attributes["ceil_mode"] or "auto_pad" in attributes:
            return [pool(node.op_type, *inputs, **attributes)]
    return reference(node, opset, inputs)
