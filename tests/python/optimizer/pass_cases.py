"""For each pass that keeps a model's interface: graphs that it rewrites, and near misses that it must not."""

from dataclasses import dataclass

from text_models import parse

CASES = []


@dataclass
class Case:
    name: str
    text: str
    #: The operators afterwards, or None if nothing may change.
    after: str | None
    opset: int

    def model(self):
        return parse(self.text, self.opset)


def fires(name, text, after, opset=17):
    CASES.append(Case(name, text, after, opset))


def misses(name, text, opset=17):
    CASES.append(Case(name, text, None, opset))


def graph(body, constants="", x="float[N,4] x", y="float[N,4] y"):
    return f"({x}) => ({y}) <{constants}> {{ {body} }}"


def before_neg(step, constants="", **ports):
    """`step` makes t from x."""
    return graph(f"{step} y = Neg(t)", constants, **ports)


def image(body, constants, y="float[N,4,H,W] y"):
    return graph(body, constants, "float[N,2,6,6] x", y)


def ints(**lists):
    return ", ".join(f"int64[{len(v)}] {name} = {{{','.join(map(str, v))}}}" for name, v in lists.items())


ANY = "float[A,B] y"
CUBE = {"x": "float[N,4,5] x", "y": "float[A,B,C] y"}

# Nodes that do nothing

fires("eliminate_identity", before_neg("t = Identity(x)"), "Neg")
fires("eliminate_identity", graph("t = Neg(x) y = Identity(t)"), "Neg")
misses("eliminate_identity", graph("y = Identity(x)"))
misses("eliminate_identity", graph("t = Neg(x) y = Identity(t)", y="float[N,4] y, float[N,4] t"))
fires("eliminate_nop_cast", before_neg("t = Cast<to=1>(x)"), "Neg")
misses("eliminate_nop_cast", before_neg("t = Cast<to=11>(x)", y="double[N,4] y"))
fires("eliminate_nop_dropout", before_neg("t = Dropout<ratio=0.0>(x)"), "Neg", 11)
fires("eliminate_nop_dropout", before_neg("t = Dropout(x, r)", "float r = {0}"), "Neg")
misses("eliminate_nop_dropout", before_neg("t = Dropout(x)"), 11)
misses("eliminate_nop_dropout", before_neg("t, m = Dropout(x, r)", "float r = {0}", y=f"{ANY}, bool[N,4] m"))
fires("eliminate_inference_dropout", before_neg("t, m = Dropout(x)"), "Neg")
misses("eliminate_inference_dropout", before_neg("t = Dropout(x, r, on)", "float r = {0.5}, bool on = {1}"))
fires("eliminate_nop_flatten", before_neg("t = Flatten(x)"), "Neg")
misses("eliminate_nop_flatten", before_neg("t = Flatten<axis=0>(x)", y=ANY))
fires("eliminate_nop_pad", before_neg("t = Pad(x, p)", ints(p=[0, 0, 0, 0])), "Neg")
fires("eliminate_nop_pad", before_neg("t = Pad<pads=[0,0,0,0]>(x)"), "Neg", 10)
misses("eliminate_nop_pad", before_neg("t = Pad(x, p)", ints(p=[0, 1, 0, -1])))
fires("eliminate_nop_concat", before_neg("t = Concat<axis=0>(x)"), "Neg")
misses("eliminate_nop_concat", before_neg("t = Concat<axis=0>(x, x)", y=ANY))
fires("eliminate_nop_split", before_neg("t = Split<axis=1>(x)"), "Neg")
misses("eliminate_nop_split", before_neg("t, u = Split<axis=1>(x)", y=ANY))
fires("eliminate_nop_expand", before_neg("t = Expand(x, s)", ints(s=[1, 4])), "Neg")
misses("eliminate_nop_expand", before_neg("t = Expand(x, s)", ints(s=[1, 1, 4]), y="float[1,N,4] y"))
fires("eliminate_nop_slice", before_neg("t = Slice(x, a, b, c)", ints(a=[0], b=[9], c=[1])), "Neg")
misses("eliminate_nop_slice", before_neg("t = Slice(x, a, b, c, a)", ints(a=[-1], b=[-9], c=[1])))
misses("eliminate_nop_slice", before_neg("t = Slice(x, a, b, a)", ints(a=[0], b=[4]), y=ANY))
fires("eliminate_nop_transpose", before_neg("t = Transpose<perm=[0,1]>(x)"), "Neg")
misses("eliminate_nop_transpose", before_neg("t = Transpose(x)", x="float[4,4] x", y=ANY))
fires("eliminate_nop_reshape", before_neg("t = Reshape(x, s)", ints(s=[-1, 4])), "Neg")
misses("eliminate_nop_reshape", before_neg("t = Reshape(x, s)", ints(s=[4, -1]), y=ANY))
for step, unit in [("Add(c, x)", 0), ("Sub(x, c)", 0), ("Mul(c, x)", 1), ("Div(x, c)", 1), ("Pow(x, c)", 1)]:
    fires("eliminate_nop_with_unit", before_neg(f"t = {step}", f"float[1] c = {{{unit}}}"), "Neg")
fires(
    "eliminate_nop_with_unit",
    before_neg("t = Concat<axis=1>(e, x)", "float[3,0] e = {}", x="float[3,4] x"),
    "Neg",
)
misses("eliminate_nop_with_unit", before_neg("t = Sub(c, x)", "float c = {0}"))
misses("eliminate_nop_with_unit", before_neg("t = Mul(x, c)", "float[4] c = {1,1,1,2}"))
misses("eliminate_nop_with_unit", before_neg("t = Add(x, c)", "float[2,1,1] c = {0,0}", y="float[2,N,4] y"))
fires("eliminate_consecutive_idempotent_ops", graph("t = Relu(x) u = Relu(t) y = Relu(u)"), "Relu")
fires(
    "eliminate_consecutive_idempotent_ops",
    graph("t = Reshape(x, a) y = Reshape(t, b)", ints(a=[-1], b=[2, -1]), y=ANY),
    "Reshape",
)
misses("eliminate_consecutive_idempotent_ops", graph("t = Relu(x) y = Floor(t)"))
misses(
    "eliminate_consecutive_idempotent_ops",
    graph(
        "t = Reshape(x, a) y = Reshape(t, b)",
        ints(a=[-1, 2], b=[0, 1, -1]),
        "float[N,M,2] x",
        "float[A,1,B] y, float[C,D] t",
    ),
)
INDEX = {"y": "int64[A,B] y"}
fires("eliminate_nop_monotone_argmax", graph("t = Exp(x) y = ArgMax(t)", **INDEX), "ArgMax")
fires("eliminate_nop_monotone_argmax", graph("t = Softmax(x) y = ArgMax<axis=1>(t)", **INDEX), "ArgMax")
misses("eliminate_nop_monotone_argmax", graph("t = Softmax(x) y = ArgMax<axis=0>(t)", **INDEX))
misses("eliminate_nop_monotone_argmax", graph("t = Neg(x) y = ArgMax(t)", **INDEX))
STATE = (
    "s = Shape<start=1, end=2>(x) d = Concat<axis=0>(one, s, two) h = ConstantOfShape{}(d) "
    'y = GRU<hidden_size=2>(x, w, r, "", "", h)'
)
RECURRENT = {
    "constants": f"w: 1x6x4, r: 1x6x2, {ints(one=[1], two=[2])}",
    "x": "float[T,N,4] x",
    "y": "float[T,1,N,2] y",
}
fires("eliminate_zero_initial_state", graph(STATE.format(""), **RECURRENT), "GRU")
misses("eliminate_zero_initial_state", graph(STATE.format("<value=float[1]{1}>"), **RECURRENT))

# Constants, and what nothing needs

fires("extract_constant_to_initializer", graph("c = Constant<value_float=2.0>() y = Mul(x, c)"), "Mul")
misses("extract_constant_to_initializer", graph("d = Neg(c) y = Mul(x, d)", "float c = {2}"))
fires("fold_constants", graph("t = Transpose(w) u = Neg(t) y = MatMul(x, u)", "w: 40x4", y=ANY), "MatMul")
misses("fold_constants", graph("r = RandomNormal<shape=[4]>() y = Add(x, r)"))
misses("fold_constants", graph("d = Neg(c) y = Mul(x, d)", "float c = {2}", x="float[N,4] x, float c"))
misses("fold_constants", graph("c = ConstantOfShape(s) y = MatMul(x, c)", ints(s=[4, 100_000]), y=ANY))
misses(
    "fold_constants",
    graph("c = DequantizeLinear(q, s) y = Add(x, c)", "int8[4] q = {1,2,3,4}, float s = {2}"),
)
fires("eliminate_deadend", graph("t = Abs(x) u = Exp(t) y = Neg(x)"), "Neg")
misses("eliminate_deadend", graph("t = Abs(x) y = Neg(x)", y="float[N,4] y, float[N,4] t"))
fires("eliminate_unused_initializer", graph("y = Neg(x)", "w: 3"), "Neg")
misses("eliminate_unused_initializer", graph("y = Neg(x)", "w: 3", y="float[N,4] y, float[3] w"))
TWICE = "t = Add(x, a) y = Mul(t, b)"
fires("eliminate_duplicate_initializer", graph(TWICE, "float a = {2}, float b = {2}"), "Add Mul")
misses("eliminate_duplicate_initializer", graph(TWICE, "float a = {0}, float b = {-0.0}"))
misses("eliminate_duplicate_initializer", graph(TWICE, "float a = {2}, float[1] b = {2}"))
misses(
    "eliminate_duplicate_initializer", graph(TWICE, "float a = {2}, float b = {2}", x="float[N,4] x, float b")
)
fires("eliminate_common_subexpression", graph("a = Elu(x) b = Elu(x) y = Add(a, b)"), "Elu Add")
misses("eliminate_common_subexpression", graph("a = Elu(x) b = Elu<alpha=2.0>(x) y = Add(a, b)"))
misses(
    "eliminate_common_subexpression", graph("a = RandomNormalLike(x) b = RandomNormalLike(x) y = Sub(a, b)")
)
BRANCHES = (
    "y = If<then_branch = a () => (float[N,4] p) { t = Abs(x) p = Neg(t) }, "
    "else_branch = b () => (float[N,4] q) { q = Exp(x) }>(c)"
)
fires("eliminate_if_with_const_cond", graph(BRANCHES, "bool c = {1}"), "Abs Neg")
fires("eliminate_if_with_const_cond", graph(BRANCHES, "bool c = {0}"), "Exp")
misses("eliminate_if_with_const_cond", graph(BRANCHES, "bool c = {1}", x="float[N,4] x, bool c"))

# Shapes

LENGTHS = {"y": "int64[K] y"}
fires("eliminate_shape_op", before_neg("t = Shape(x)", x="float[3,4] x", **LENGTHS), "Neg")
misses("eliminate_shape_op", before_neg("t = Shape(x)", **LENGTHS))
fires("eliminate_shape_gather", before_neg("s = Shape(x) t = Gather(s, i)", ints(i=[-1]), **LENGTHS), "Neg")
misses("eliminate_shape_gather", before_neg("s = Shape(x) t = Gather(s, i)", ints(i=[0]), **LENGTHS))
SLICED = "s = Shape(x) t = Slice(s, a, b)"
fires("eliminate_slice_after_shape", before_neg(SLICED, ints(a=[1], b=[2]), **LENGTHS), "Neg")
misses("eliminate_slice_after_shape", before_neg(SLICED, ints(a=[0], b=[2]), **LENGTHS))
JOINED = "s = Shape(x) n = Gather(s, i) d = Concat<axis=0>({}) y = Reshape(x, d)"
for name in ["fuse_concat_into_reshape", "fold_shape_arithmetic"]:
    fires(name, graph(JOINED.format("n, c"), ints(i=[0], c=[2, 2]), y="float[N,2,2] y"), "Reshape")
    fires(name, graph(JOINED.format("c, n"), ints(i=[0], c=[2, 2]), y="float[2,2,N] y"), "Reshape")
SWAPPED = {"x": "float[N,M] x", "y": "float[M,N] y"}
misses("fuse_concat_into_reshape", graph(JOINED.format("n"), ints(i=[1, 0]), **SWAPPED))
misses(
    "fold_shape_arithmetic",
    graph("s = Shape(x) d = Gather(s, i) y = Reshape(x, d)", ints(i=[1, 0]), **SWAPPED),
)
UNSQUEEZED = "t = Abs(x) s = Shape(t) n = Gather(s, i) d = Unsqueeze(n, a) y = ConstantOfShape(d)"
for opset, after in [(13, "Abs Shape Gather ConstantOfShape"), (15, "Shape ConstantOfShape")]:
    text = graph(UNSQUEEZED, f"int64 i = {{0}}, {ints(a=[0])}", y="float[N] y")
    fires("fold_shape_arithmetic", text, after, opset)
# Files reuse a name for lengths that differ.
misses(
    "fold_shape_arithmetic",
    graph("a = Shape(x) b = Shape(z) y = Sub(a, b)", x="float[N] x, float[N] z", **LENGTHS),
)
SQUEEZABLE = {"x": "float[1,N,1,4] x", "y": "float[N,4] y"}
fires(
    "fuse_consecutive_squeezes",
    graph("t = Squeeze(x, a) y = Squeeze(t, b)", ints(a=[0], b=[-2]), **SQUEEZABLE),
    "Squeeze",
)
fires(
    "fuse_consecutive_squeezes",
    graph("t = Squeeze<axes=[2]>(x) y = Squeeze<axes=[0]>(t)", **SQUEEZABLE),
    "Squeeze",
    11,
)
misses("fuse_consecutive_squeezes", graph("t = Squeeze(x, a) y = Squeeze(t)", ints(a=[0]), **SQUEEZABLE))
UNSQUEEZES = "t = Unsqueeze(x, a) y = Unsqueeze(t, b)"
fires(
    "fuse_consecutive_unsqueezes",
    graph(UNSQUEEZES, ints(a=[1], b=[0, -1]), y="float[1,N,1,4,1] y"),
    "Unsqueeze",
)
misses(
    "fuse_consecutive_unsqueezes",
    graph(UNSQUEEZES, ints(a=[1]), x="float[N,4] x, int64[1] b", y="float[A,B,C,D] y"),
)
INVERSE = "u = Unsqueeze(x, a) t = Squeeze(u, b)"
fires("fuse_consecutive_squeeze_unsqueeze", before_neg(INVERSE, ints(a=[2], b=[-1])), "Neg")
misses("fuse_consecutive_squeeze_unsqueeze", before_neg(INVERSE, ints(a=[2], b=[0]), x="float[1,4] x", y=ANY))
VIEWS = "t = Unsqueeze(x, a) y = Flatten<axis=2>(t)"
fires("fuse_consecutive_reshapes", graph(VIEWS, ints(a=[0]), x="float[N,4,5] x", y=ANY), "Reshape")
misses("fuse_consecutive_reshapes", graph(VIEWS, ints(a=[0]), x="float[N,M,5] x", y=ANY))
REDUCED = "t = ReduceMean<axes=[1], keepdims=0>(x) y = Unsqueeze(t, a)"
fires("fuse_consecutive_reduce_unsqueeze", graph(REDUCED, ints(a=[-1]), y=ANY), "ReduceMean")
misses("fuse_consecutive_reduce_unsqueeze", graph(REDUCED, ints(a=[0]), y=ANY))
misses("fuse_consecutive_reduce_unsqueeze", graph(REDUCED, ints(a=[1]), y=f"{ANY}, float[N] t"))

# Moving data

fires(
    "fuse_consecutive_transposes",
    graph("t = Transpose<perm=[1,0,2]>(x) y = Transpose(t)", **CUBE),
    "Transpose",
)
misses("fuse_consecutive_transposes", graph("t = Transpose(x) u = Neg(t) y = Transpose(u)", **CUBE))
CONCATS = "n = Neg(x) t = Concat<axis={}>(x, n) y = Concat<axis=1>(t, {})"
fires("fuse_consecutive_concats", graph(CONCATS.format(-1, "x"), y=ANY), "Neg Concat")
misses("fuse_consecutive_concats", graph(CONCATS.format(0, "w"), "w: 6x1", x="float[3,4] x", y=ANY))
misses("fuse_consecutive_concats", graph(CONCATS.format(1, "x"), y=f"{ANY}, float[N,8] t"))
SLICES = "t = Slice(x, a, b, p) y = Slice(t, b, a, q, r)"
fires("fuse_consecutive_slices", graph(SLICES, ints(a=[1], b=[3], p=[1], q=[-1], r=[-1]), **CUBE), "Slice")
misses("fuse_consecutive_slices", graph(SLICES, ints(a=[1], b=[3], p=[2], q=[-1], r=[-1]), **CUBE))
CASTS = "t = Cast<to={}>(x) y = Cast<to={}>(t)"
fires("fuse_consecutive_casts", graph(CASTS.format(7, 1), x="bool[N,4] x"), "Cast")
misses("fuse_consecutive_casts", graph(CASTS.format(10, 1)))
misses("fuse_consecutive_casts", graph(CASTS.format(7, 1)))
fires("replace_cast_like", graph("z = Abs(x) y = CastLike(i, z)", x="float[N,4] x, int64[N,4] i"), "Cast")
misses("replace_cast_like", graph("z = custom.Op(x) y = CastLike(x, z)"))
SELECTED = {"x": "float[N,4] x, bool[N,4] c", "constants": "w: 4"}
fires("rewrite_where", graph("n = Not(c) y = Where(n, x, w)", **SELECTED), "Where")
misses("rewrite_where", graph("n = Xor(c, c) y = Where(n, x, w)", **SELECTED))
fires("adjust_add", graph("y = Add(w, x)", "w: 4"), "Add")
misses("adjust_add", graph("y = Sub(w, x)", "w: 4"))

# Convolutions and poolings

CONV = "t = Conv(x, w) "
BOTH = "float[N,4,H,W] y, float[N,4,H,W] t"
NORM = "y = BatchNormalization(t, g, b, m, v)"
STATISTICS = "g: 4, b: 4, m: 4, v: +4"
fires("fuse_bn_into_conv", image(CONV + NORM, f"w: 4x2x3x3, {STATISTICS}"), "Conv")
fires(
    "fuse_bn_into_conv",
    image("t = Conv<group=2>(x, w, c) " + NORM, f"w: 4x1x3x3, c: 4, {STATISTICS}"),
    "Conv",
    9,
)
fires(
    "fuse_bn_into_conv",
    image("t = ConvTranspose<group=2>(x, w) " + NORM, f"w: 2x2x3x3, {STATISTICS}"),
    "ConvTranspose",
)
misses("fuse_bn_into_conv", image(CONV + NORM, f"w: 4x2x3x3, {STATISTICS}", BOTH))
misses(
    "fuse_bn_into_conv", image(f"{CONV} {NORM} u = Conv(x, w)", f"w: 4x2x3x3, {STATISTICS}", BOTH[:-1] + "u")
)
misses(
    "fuse_bn_into_conv",
    image(CONV + "y, p, q = BatchNormalization<training_mode=1>(t, g, b, m, v)", f"w: 4x2x3x3, {STATISTICS}"),
)
for name, operator in [("fuse_add_bias_into_conv", "Add"), ("fuse_mul_into_conv", "Mul")]:
    fires(name, image(f"{CONV} y = {operator}(c, t)", "w: 4x2x3x3, c: 4x1x1"), "Conv")
    misses(name, image(f"{CONV} y = {operator}(t, c)", "w: 4x2x3x3, c: 4"))
    misses(name, image(f"{CONV} y = {operator}(t, c)", "w: 4x2x3x3, c: 4x1x1", BOTH))
misses(
    "fuse_add_bias_into_conv", image(f"{CONV} y = Add<broadcast=1, axis=2>(t, c)", "w: 4x2x3x3, c: 4x1"), 6
)
SCALED = "s = {}(x, c) y = Conv<pads=[1,1,1,1]>(s, w)"
fires("fuse_input_scale_into_weights", image(SCALED.format("Div"), "w: 4x2x3x3, c: +1"), "Conv")
misses("fuse_input_scale_into_weights", image(SCALED.format("Add"), "w: 4x2x3x3, c: 1"))
misses("fuse_input_scale_into_weights", image(SCALED.format("Mul"), "w: 4x2x3x3, c: 6"))
MARGIN = ints(p=[0, 0, 1, 0, 0, 0, 0, 1])
fires(
    "fuse_pad_into_conv",
    image("t = Pad(x, p) y = Conv<pads=[1,0,0,1]>(t, w)", f"w: 4x2x3x3, {MARGIN}"),
    "Conv",
)
fires(
    "fuse_pad_into_conv", image("t = Pad<pads=[0,0,1,0,0,0,0,1]>(x) y = Conv(t, w)", "w: 4x2x3x3"), "Conv", 10
)
misses(
    "fuse_pad_into_conv", image("t = Pad(x, p, c) y = Conv(t, w)", f"w: 4x2x3x3, float c = {{1}}, {MARGIN}")
)
misses("fuse_pad_into_conv", image('t = Pad<mode="edge">(x, p) y = Conv(t, w)', f"w: 4x2x3x3, {MARGIN}"))
misses(
    "fuse_pad_into_conv",
    image('t = Pad(x, p) y = Conv<auto_pad="SAME_UPPER">(t, w)', f"w: 4x2x3x3, {MARGIN}"),
)


def pooled(pool, filler="0"):
    text = f"t = Pad(x, p, c) y = {pool}kernel_shape=[3,3]>(t)"
    return image(text, f"float c = {{{filler}}}, {MARGIN}", "float[N,2,H,W] y")


fires("fuse_pad_into_pool", pooled("AveragePool<"), "AveragePool")
fires("fuse_pad_into_pool", pooled("MaxPool<", "-inf"), "MaxPool")
misses("fuse_pad_into_pool", pooled("MaxPool<"))
misses("fuse_pad_into_pool", pooled("AveragePool<pads=[1,1,1,1], "))
misses("fuse_pad_into_pool", pooled("AveragePool<ceil_mode=1, strides=[3,3], "))

# Products

LINEAR = "t = MatMul(x, w) y = Add(b, t)"
fires("fuse_matmul_add_bias_into_gemm", graph(LINEAR, "w: 4x4, b: 4"), "Gemm")
misses("fuse_matmul_add_bias_into_gemm", graph(LINEAR, "w: 4x4, b: 4", y=f"{ANY}, float[N,4] t"))
misses("fuse_matmul_add_bias_into_gemm", graph(LINEAR, "w: 4x1, b: 4"))
misses("fuse_matmul_add_bias_into_gemm", graph(LINEAR, "w: 5x4, b: 4", **CUBE))
fires(
    "fuse_transpose_into_gemm",
    graph("t = Transpose(x) y = Gemm<transB=1>(w, t)", "w: 2x3", "float[3,4] x", ANY),
    "Gemm",
)
misses("fuse_transpose_into_gemm", graph("t = Transpose<perm=[0,1]>(x) y = Gemm(t, w)", "w: 4x4"))
BIASED = "t = MatMul(x, w) u = Add(t, b) y = Mul(u, c)"
fires("fuse_mul_into_matmul", graph(BIASED, "w: 4x4, b: 4, float c = {0.125}"), "MatMul Add")
misses("fuse_mul_into_matmul", graph(BIASED, "w: 4x4, b: 4, c: 4"))
misses("fuse_mul_into_matmul", graph("t = MatMul(x, w) u = Mul(t, c) y = MatMul(u, w)", "w: 4x4, c: 4"))
QKV = "q = MatMul(x, a) k = MatMul(x, b) v = MatMul({}) "
MATRICES = "a: 4x4, b: 4x4, c: 4x4"
fires(
    "fuse_qkv",
    graph(QKV.format("x, c") + "s = Sub(q, k) y = Mul(s, v)", MATRICES),
    "MatMul Split Sub Mul",
    11,
)
fires(
    "fuse_qkv",
    graph(
        QKV.format("x, c") + "y = Add(q, d) e = Add(k, d) f = Add(g, v)",
        f"{MATRICES}, d: 4, g: 4",
        y=f"{ANY}, float[N,4] e, float[N,4] f",
    ),
    "MatMul Add Split",
)
misses("fuse_qkv", graph(QKV.format("q, c") + "y = Sum(q, k, v)", MATRICES))
misses("fuse_qkv", graph(QKV.format("x, c") + "s = Sum(q, k, v) y = MatMul(s, a)", MATRICES))
EINSUM = 'y = Einsum<equation="{}">(x, z)'
SQUARES = {"x": "float[N,4,4] x, float[N,4,4] z", "y": "float[N,4,4] y"}
fires("replace_einsum_with_matmul", graph(EINSUM.format("bij,bjk->bik"), **SQUARES), "MatMul")
fires("replace_einsum_with_matmul", graph(EINSUM.format("bid, bjd -> bij"), **SQUARES), "Transpose MatMul")
misses("replace_einsum_with_matmul", graph(EINSUM.format("bij,bjk->bki"), **SQUARES))
misses("replace_einsum_with_matmul", graph(EINSUM.format("bij,bij->bij"), **SQUARES))
misses(
    "replace_einsum_with_matmul",
    graph(EINSUM.format("bij,bjk->bik"), x="float[N,4,4] x, float[N,1,4] z", y="float[N,4,4] y"),
)
LOOKED_UP = "n = Shape<end=1>(x) t = Slice(table, zero, n, axis) y = MatMul(t, w)"
TABLE = f"table: 9x4, w: 4x4, {ints(zero=[0])}, "
fires("adjust_slice_and_matmul", graph(LOOKED_UP, TABLE + ints(axis=[0]), y=ANY), "Shape MatMul Slice")
misses("adjust_slice_and_matmul", graph(LOOKED_UP, TABLE + ints(axis=[1]), y=ANY))

# Formulas

fires("fuse_consecutive_log_softmax", graph("t = Softmax<axis=0>(x) y = Log(t)"), "LogSoftmax")
misses("fuse_consecutive_log_softmax", graph("t = Softmax(x) y = Log(t)", y="float[N,4] y, float[N,4] t"))
LAYER_NORM = graph(
    "m = ReduceMean<axes=[-1]>(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean<axes=[-1]>(p) "
    "e = Add(v, tiny) s = Sqrt(e) n = Div(d, s) t = Mul(n, g) y = Add(t, b)",
    "g: 4, b: 4, float two = {2}, float tiny = {1e-5}",
)
fires("fuse_layer_normalization", LAYER_NORM, "LayerNormalization")
misses("fuse_layer_normalization", LAYER_NORM, 16)
misses("fuse_layer_normalization", LAYER_NORM.replace("[-1]>(p)", "[0]>(p)"))
GELU = graph(
    "a = Div(x, root) b = Erf(a) c = Add(b, one) d = Mul(x, c) y = Mul(d, half)",
    "float root = {1.4142135}, float one = {1}, float half = {0.5}",
)
fires("fuse_gelu", GELU, "Gelu", 20)
misses("fuse_gelu", GELU, 19)
misses("fuse_gelu", GELU.replace("1.4142135", "1.41"), 20)
HARD_SWISH = graph("g = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, g)")
fires("fuse_hard_swish", HARD_SWISH, "HardSwish", 14)
misses("fuse_hard_swish", HARD_SWISH, 13)
misses("fuse_hard_swish", HARD_SWISH.replace("0.16666667", "0.2"))
