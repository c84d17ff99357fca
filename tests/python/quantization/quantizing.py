"""Small float models, and ways to judge their quantised forms."""

from collections import Counter

import numpy as np
import onnx
from onnx import numpy_helper, parser

from models import normal, run
from peer import run_peer


def build(signature, body, opset=17, **weights):
    """A weight given as a shape is random."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = parser.parse_model(f"{header} g {signature} {{ {body} }}")
    for seed, (name, weight) in enumerate(weights.items()):
        if isinstance(weight, tuple):
            weight = normal(seed + 100, *weight) / np.float32(np.prod(weight) / max(weight)) ** 0.5 / 2
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(weight), name))
    return model


def convolutions(opset=17):
    body = """
        [stem] a = Conv<pads = [1, 1, 1, 1]>(x, w1, b1)
        [relu] b = Relu(a)
        [pool] c = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(b)
        [depthwise] d = Conv<group = 8, pads = [1, 1, 1, 1]>(c, w2)
        [gate] e = Sigmoid(d)
        [product] f = Mul(d, e)
        [sum] g = Add(f, c)
        [leaky] h = LeakyRelu(g)
        [join] i = Concat<axis = 1>(h, c)
        [smooth] j = AveragePool<kernel_shape = [2, 2]>(i)
        [mean] k = GlobalAveragePool(j)
        [flat] l = Flatten(k)
        [head] y = Gemm<transB = 1>(l, w3, b3)"""
    weights = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (10, 16), "b3": (10,)}
    return build("(float[N, 3, H, W] x) => (float[N, 10] y)", body, opset, **weights)


def transformer(opset=17):
    body = """
        [embed] e = Gather(table, ids)
        [norm] n = LayerNormalization(e, gain, shift)
        [query] q = MatMul(n, wq)
        [key] k = MatMul(n, wk)
        [turn] t = Transpose<perm = [0, 2, 1]>(k)
        [scores] s = MatMul(q, t)
        [softmax] p = Softmax(s)
        [mix] m = MatMul(p, n)
        [out] o = MatMul(m, wo)
        [bias] y = Add(o, bo)"""
    weights = {"table": (50, 48), "gain": (48,), "shift": (48,), "wq": (48, 16), "wk": (48, 16)}
    return build("(int64[N, T] ids) => (float[N, T, 21] y)", body, opset, **weights, wo=(48, 21), bo=(21,))


def branches():
    """Both branches read an outer weight, and use one name for different values."""
    body = """
        total = ReduceSum<keepdims = 0>(x)
        zero = Constant<value = float {0}>()
        positive = Greater(total, zero)
        y = If<
            then_branch = yes () => (float[N, 32] r) { h = MatMul(x, w) r = MatMul(h, v) },
            else_branch = no () => (float[N, 32] r) {
                u = Mul(x, big) h = MatMul(u, w) s = MatMul(h, v) r = Div(s, big)
            }
        >(positive)"""
    return build("(float[N, 32] x) => (float[N, 32] y)", body, w=(32, 32), v=(32, 32), big=np.float32(100))


def images(count=8, seed=0):
    return [{"x": normal(seed + i, 2, 3, 8 + i % 2, 8)} for i in range(count)]


def tokens(count=8, seed=0):
    return [{"ids": np.random.default_rng(seed + i).integers(0, 50, (2, 9 + i))} for i in range(count)]


def rows(count=16, width=32):
    return [{"x": normal(i, 4, width)} for i in range(count)]


class Reader:
    def __init__(self, samples):
        self.samples = iter(samples)

    def get_next(self):
        return next(self.samples, None)


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def operators(model):
    return Counter(node.op_type for graph in graphs_in(model.graph) for node in graph.node)


def constants(model):
    return {t.name: numpy_helper.to_array(t) for graph in graphs_in(model.graph) for t in graph.initializer}


def error_of(original, quantized, samples, runner=run):
    """The root mean square of the difference, relative to the outputs'."""

    def outputs(model, runner):
        return np.concatenate([np.float64(y).ravel() for feeds in samples for y in runner(model, feeds)])

    expected = outputs(original, run)
    return np.linalg.norm(outputs(quantized, runner) - expected) / np.linalg.norm(expected)


def checked(original, quantized, samples, bound):
    """Returns the model, having seen that it is valid, and near the original on both runtimes."""
    model = quantized if isinstance(quantized, onnx.ModelProto) else onnx.load(quantized)
    onnx.checker.check_model(model, full_check=True)
    assert 0 < error_of(original, model, samples) < bound
    assert error_of(original, model, samples, run_peer) < bound
    return model
