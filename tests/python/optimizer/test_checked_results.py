"""What passes the onnx package's full check still does afterwards."""

import contextlib

import numpy as np
import onnx
import pytest
from pass_cases import graph

import sardonyx
from models import Level, assert_same, normal, run
from peer import run_peer
from sardonyx import optimizer
from text_models import feeds_for, operators, parse

FILLED = "s = Shape(t) ones = ConstantOfShape<value=float[1]{1}>(s) y = Add(t, ones)"
POOL = "t = MaxPool<kernel_shape=[2], strides=[2], pads=[1,1], ceil_mode=1>(x)"


def simplified(model, **options):
    onnx.checker.check_model(model, full_check=True)
    optimized = optimizer.optimize(model, optimizer.get_simplification_passes(), True, **options)
    onnx.checker.check_model(optimized, full_check=True)
    return optimized


def line(nodes, length=5, opset=17, **constants):
    return parse(graph(nodes, x=f"float[1,1,{length}] x", y="float[A,B,C] y"), opset, **constants)


@pytest.mark.parametrize("infer_shapes", [False, True])
@pytest.mark.parametrize(
    "model",
    [
        line(f"{POOL} {FILLED}"),
        onnx.shape_inference.infer_shapes(line(f"{POOL} u = Neg(t) y = Identity(u)")),
        line(f"{POOL} s = Concat<axis=0>(a, b) y = Reshape(t, s)", a=[1, -1], b=[3]),
        line(f"{POOL.replace('t =', 'p, i =')} t = Cast<to=1>(i) {FILLED}"),
        line(f'k = Abs(f) t = Resize(x, "", k) {FILLED}', 10, f=np.float32([1, 1, 0.7])),
        line('t = Einsum<equation="...ij,...ij->...ij">(x, w) y = Identity(t)', w=normal(0, 1, 3, 5)),
        line(
            f'u = Einsum<equation="bij,bij->bji">(x, w) t = Concat<axis=2>(u, u) {FILLED}',
            w=normal(0, 1, 3, 5),
        ),
    ],
)
def test_shapes_that_the_package_infers_wrongly(model, infer_shapes):
    optimized = simplified(model, infer_shapes=infer_shapes)
    assert_same(run(optimized, feeds_for(model)), run(model, feeds_for(model)))
    assert operators(simplified(optimized)) == operators(optimized)


def test_a_length_that_the_package_infers_wrongly_once_it_is_fixed():
    optimized = simplified(line(f"{POOL} {FILLED}", "N"), dimensions={"N": 5}, infer_shapes=True)
    assert optimized.graph.output[0].type.tensor_type.shape.dim[2].dim_value == 3


def test_a_gemm_of_a_vector_that_folding_uncovers():
    text = "end = Neg(minus) s = Slice(minus, zero, end) t = Reshape(x, s) y = Gemm(t, w)"
    model = parse(graph(text, "w: 6x4", "float[2,3] x", "float[1,4] y"), minus=[-1], zero=[0])
    assert_same(run_peer(simplified(model), feeds_for(model)), run(model, feeds_for(model)))


def test_a_length_on_which_runtimes_disagree_is_not_folded():
    pool = 't = MaxPool<kernel_shape=[3], dilations=[2], auto_pad="SAME_UPPER">(x)'
    assert operators(simplified(line(f"{pool} {FILLED}"))) == "MaxPool Shape ConstantOfShape Add"


def test_such_a_node_in_a_branch():
    branch = f"() => (float[A,B,C] y) {{ {POOL} {FILLED} }}"
    text = f"z = If<then_branch = a {branch}, else_branch = b {branch}>(on)"
    simplified(parse(graph(text, x="float[1,1,5] x, bool on", y="float[A,B,C] z")))


def random_window(random):
    operator = random.choice(["MaxPool", "AveragePool", "Conv", "ConvTranspose"])
    kernel, stride = random.integers(1, 5, 2)
    settings = [f"kernel_shape=[{kernel}]", f"strides=[{stride}]"]
    padding = random.choice(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"])
    settings.append(f'auto_pad="{padding}"')
    if padding == "NOTSET" or random.random() < 0.2:
        settings.append(f"pads={random.integers(0, kernel, 2).tolist()}")
    if operator.startswith("Conv") or (operator == "MaxPool" and not padding.startswith("SAME")):
        settings.append(f"dilations=[{random.choice([1, 1, 2])}]")
    if "Pool" in operator:
        settings.append(f"ceil_mode={random.integers(2)}")
    if operator == "ConvTranspose":
        settings.append(f"output_padding=[{random.integers(stride)}]")
    node = f"t = {operator}<{', '.join(settings)}>({'x' if 'Pool' in operator else 'x, w'})"
    return line(
        f"{node} {FILLED}", random.integers(1, 10), random.choice([12, 19, 22]), w=normal(0, 1, 1, kernel)
    )


def test_random_windows_are_restated_only_where_the_package_is_wrong():
    random, restated = np.random.default_rng(0), 0
    for _ in range(600):
        model, result = random_window(random), None
        with contextlib.suppress(sardonyx.Error, onnx.shape_inference.InferenceError):
            onnx.checker.check_model(model, full_check=True)
            result = run(model, feeds_for(model), Level.ORT_DISABLE_ALL)[0]
        if result is None or result.size == 0:
            continue
        inferred = onnx.shape_inference.infer_shapes(model).graph.value_info[0].type.tensor_type.shape.dim[2]
        is_wrong = inferred.dim_value != result.shape[2]
        assert ("Reshape" in operators(simplified(model, infer_shapes=True))) == is_wrong, model
        restated += is_wrong
    assert restated > 20


@pytest.mark.parametrize("infer_shapes", [False, True])
def test_stale_shapes_that_folding_uncovers(infer_shapes):
    text = "s = Concat<axis=0>(a, a) t = Reshape(x, s) y = Neg(t)"
    model = parse(graph(text, "int64[1] a = {2}, float[4,1] t", "float[4] x", "float[4,1] y"))
    output = simplified(model, infer_shapes=infer_shapes).graph.output[0]
    assert [dim.dim_value for dim in output.type.tensor_type.shape.dim] == [2, 2]
