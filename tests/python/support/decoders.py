"""Tiny language models with seeded weights, in the forms that exporters write for each family."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

HIDDEN, HEADS, KEY_HEADS, FEATURES = 64, 4, 2, 16
VOCABULARY, POSITIONS, WINDOW, EXPERTS, BLOCK = 50, 128, 8, 4, 32
MICROSOFT = {"domain": "com.microsoft"}


class DecoderBuilder:
    def __init__(self, weights):
        """`weights` is "float", "nbits" or "bnb4"."""
        self.weights, self.random = weights, np.random.default_rng(0)
        self.graph = helper.make_graph([], "decoder", [], [])
        tokens = self.input("input_ids", "batch", "length", dtype=TensorProto.INT64)
        self.mask = self.input("attention_mask", "batch", "total", dtype=TensorProto.INT64)
        self.stream = self.add("Gather", self.normal(VOCABULARY, HIDDEN), tokens)
        last_keys = self.add("Sub", self.add("ReduceSum", self.mask, [1], keepdims=0), [1])
        total = self.add("Gather", self.add("Shape", self.mask), np.int64(1))
        self.lengths = [self.add("Cast", length, to=TensorProto.INT32) for length in (last_keys, total)]

    def add(self, op_type, *inputs, outputs=1, **attributes):
        """An input is a name or a constant. `outputs` is a count, or the names of those after the first."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        first = f"{op_type}_{len(self.graph.node)}"
        others = [f"{first}_{i}" for i in range(1, outputs)] if isinstance(outputs, int) else outputs
        self.graph.node.append(helper.make_node(op_type, names, [first, *others], **attributes))
        return [first, *others] if isinstance(outputs, int) and others else first

    def _constant(self, value):
        name = f"constant_{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, name, *shape, dtype=TensorProto.FLOAT):
        self.graph.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, name, *shape):
        self.graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def state(self, kind, *shape, prefix="past"):
        """The names of the input and the output."""
        name = f"{len(self.graph.output)}.{kind}"
        present = [f"{dim}_out" if isinstance(dim, str) else dim for dim in shape]
        return self.input(f"{prefix}.{name}", "batch", *shape), self.output(
            f"present.{name}", "batch", *present
        )

    def normal(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def codes(self, *shape):
        """Pairs of 4-bit codes for a matrix that ends with its depth, and scales for its blocks."""
        *rows, depth = shape
        scales = self.normal(*rows, depth // BLOCK) / np.float32(5 * depth**0.5)
        return self.random.integers(256, size=(*rows, depth // 2), dtype=np.uint8), scales

    def linear(self, x, columns, depth=HIDDEN):
        if self.weights == "float":
            return self.add("MatMul", x, self.normal(depth, columns) / np.float32(depth**0.5))
        codes, scales = self.codes(columns, depth)
        settings = {"K": depth, "N": columns, "block_size": BLOCK, **MICROSOFT}
        if self.weights == "bnb4":
            return self.add("MatMulBnb4", x, codes.ravel(), 10 * scales.ravel(), quant_type=1, **settings)
        return self.add("MatMulNBits", x, codes.reshape(columns, -1, BLOCK // 2), scales, **settings)

    def norm(self, x, width=HIDDEN):
        return self.add("SimplifiedLayerNormalization", x, 1 + self.normal(width) / 8, epsilon=1e-5)

    def rotation(self, angles):
        places = np.outer(np.arange(POSITIONS), 100.0 ** -(np.arange(angles) / angles))
        return np.float32(np.cos(places)), np.float32(np.sin(places))

    def finish(self, *layers):
        """Each layer is a function of this builder and the normalised stream, and adds to the stream."""
        x = self.norm(self.stream)
        for layer in layers:
            total = f"stream_{len(self.graph.node)}"
            operands = [self.stream, layer(self, x), 1 + self.normal(HIDDEN) / 8]
            x = self.add("SkipSimplifiedLayerNormalization", *operands, outputs=["", "", total], **MICROSOFT)
            self.stream = total
        self.linear(x, VOCABULARY)
        self.graph.node[-1].output[0] = self.output("logits", "batch", "length", VOCABULARY)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(self.graph, opset_imports=opsets, ir_version=10)


def attention(*, slides=False, has_sinks=False, has_image_positions=False, **settings):
    def layer(b, x):
        query, key, value = (b.linear(x, heads * FEATURES) for heads in (HEADS, KEY_HEADS, KEY_HEADS))
        query = b.add(
            "Reshape", b.norm(b.add("Reshape", query, [0, -1, FEATURES]), FEATURES), [0, -1, HIDDEN]
        )
        tables, more = b.rotation(FEATURES // 2), {"do_rotary": 1}
        if has_image_positions:
            places = b.input("position_ids", 3, "batch", "length", dtype=TensorProto.INT64)
            sections = {"mrope_section": [2, 1, 1], "mrope_layout": 1, "rotary_embedding_dim": 8, **MICROSOFT}
            query, key = (
                b.add("MRotaryEmbedding", operand, places, *b.rotation(4), num_heads=heads, **sections)
                for operand, heads in [(query, HEADS), (key, KEY_HEADS)]
            )
            tables, more = ["", ""], {}
        if slides:
            more |= {"local_window_size": WINDOW, "sliding_window_cache": 1}
        shape = KEY_HEADS, "past_sliding" if slides else "past", "kv_cache_dim"
        past, present = zip(
            *(b.state(kind, *shape, prefix="past_key_values") for kind in ("key", "value")), strict=True
        )
        operands = [
            query,
            key,
            value,
            *past,
            *b.lengths,
            *tables,
            "",
            "",
            b.normal(HEADS) if has_sinks else "",
        ]
        more |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, **settings, **MICROSOFT}
        return b.linear(b.add("GroupQueryAttention", *operands, outputs=present, **more), HIDDEN)

    return layer


def plain_attention(b, x):
    """One head in standard operators, which joins its caches with Concat, as optimum's exports do."""
    places = b.input("position_ids", "batch", "length", dtype=TensorProto.INT64)
    x = b.add("Unsqueeze", b.add("Add", x, b.add("Gather", b.normal(POSITIONS, HIDDEN), places)), [1])
    caches = []
    for kind in ("key", "value"):
        past, present = b.state(kind, 1, "past", HIDDEN, prefix="past_key_values")
        b.add("Concat", past, b.linear(x, HIDDEN), axis=2)
        b.graph.node[-1].output[0] = present
        caches.append(present)
    scores = b.add("MatMul", b.linear(x, HIDDEN), b.add("Transpose", caches[0], perm=[0, 1, 3, 2]))
    is_seen = b.add("Unsqueeze", b.add("Cast", b.mask, to=TensorProto.BOOL), [1, 2])
    weights = b.add("Softmax", b.add("Where", is_seen, scores, np.float32(-1e4)))
    return b.add("Squeeze", b.add("MatMul", weights, caches[1]), [1])


def causal_convolution(b, x, channels, taps, **settings):
    past, present = b.state("conv", channels, taps - 1)
    operands = [b.add("Transpose", x, perm=[0, 2, 1]), b.normal(channels, 1, taps), b.normal(channels), past]
    result = b.add("CausalConvWithState", *operands, outputs=[present], **settings, **MICROSOFT)
    return b.add("Transpose", result, perm=[0, 2, 1])


def gated_convolution(b, x):
    before, after, x = b.add("Split", b.linear(x, 3 * HIDDEN), axis=-1, num_outputs=3, outputs=3)
    return b.linear(b.add("Mul", after, causal_convolution(b, b.add("Mul", before, x), HIDDEN, 3)), HIDDEN)


def gated_delta(b, x):
    narrow = KEY_HEADS * FEATURES
    mixed = causal_convolution(b, b.linear(x, 2 * narrow + HIDDEN), 2 * narrow + HIDDEN, 4, activation="silu")
    *pair, value = b.add("Split", mixed, [narrow, narrow, HIDDEN], axis=-1, outputs=3)
    heads = (b.add("Reshape", operand, [0, 0, KEY_HEADS, FEATURES]) for operand in pair)
    query, key = (b.add("Reshape", b.add("LpNormalization", each), [0, 0, narrow]) for each in heads)
    rates = [b.linear(x, HEADS), b.normal(HEADS), -abs(b.normal(HEADS)), b.linear(x, HEADS)]
    gates = b.add("LinearAttentionGate", *rates, outputs=2, **MICROSOFT)
    past, present = b.state("recurrent", HEADS, FEATURES, FEATURES)
    settings = {"q_num_heads": KEY_HEADS, "kv_num_heads": HEADS, **MICROSOFT}
    result = b.add("LinearAttention", query, key, value, past, *gates, outputs=[present], **settings)
    return b.linear(
        b.add("GatedRMSNorm", result, b.normal(FEATURES), b.linear(x, HIDDEN), **MICROSOFT), HIDDEN
    )


def feed_forward(b, x):
    gate = b.add("Gelu", b.linear(x, 96), approximate="tanh")
    return b.linear(b.add("Mul", gate, b.linear(x, 96)), HIDDEN, depth=96)


def experts(b, x):
    scores = b.add("Reshape", b.linear(x, EXPERTS), [-1, EXPERTS])
    settings = {"k": 2, "normalize_routing_weights": 1, "activation_type": "swiglu", "swiglu_fusion": 1}
    settings |= {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 2.0, **MICROSOFT}
    layers = []
    for shape in [(EXPERTS, 192, HIDDEN), (EXPERTS, HIDDEN, 96)]:
        layers += [
            *([b.normal(*shape) / 8] if b.weights == "float" else b.codes(*shape)),
            b.normal(*shape[:2]),
        ]
    if b.weights == "float":
        return b.add("MoE", x, scores, *layers, **settings)
    return b.add("QMoE", x, scores, *layers, block_size=BLOCK, **settings)


_WITH_SINKS = [attention(slides=True, has_sinks=True), experts, attention(has_sinks=True), experts]
FAMILIES = {
    "gemma": ("nbits", [attention(slides=True, softcap=3.0), feed_forward, attention(), feed_forward]),
    "gpt-oss": ("float", _WITH_SINKS),
    "gpt-oss-int4": ("nbits", _WITH_SINKS),
    "lfm2": ("nbits", [gated_convolution, feed_forward, attention(), experts]),
    "qwen3.5": ("nbits", [gated_delta, feed_forward, attention(has_image_positions=True), experts]),
    "llama-bnb4": ("bnb4", [attention(), feed_forward]),
    "plain": ("float", [plain_attention, feed_forward]),
}


def make_decoder(family):
    weights, layers = FAMILIES[family]
    return DecoderBuilder(weights).finish(*layers)
