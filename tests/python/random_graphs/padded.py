"""Small transformers that take a mask, written in the many ways that exporters write them."""

from dataclasses import dataclass, replace

import numpy as np
from onnx import TensorProto, helper

from models import ints, make_model

WIDTH, HEADS = 16, 2
# Enough work that padding is skipped by default.
WIDE = 8192
FEATURES = WIDTH // HEADS
LOWEST = float(np.finfo(np.float32).min)
SPELLED_MASKS = ["lowest", "small", "infinite", "on_scores"]
MASKS = [*SPELLED_MASKS, "microsoft", "standard"]
# No output of these can see a padded position.
BLIND_HEADS = [
    "first",
    "last",
    "sliced",
    "mean",
    "product",
    "max",
    "last_real",
    "last_real_flat",
    "last_real_elements",
]
NEAR_MISSES = ["across_positions", "across_samples", "running_sum", "dynamic_range", "unmasked", "reversed"]


@dataclass(frozen=True)
class Design:
    head: str = "first"
    mask: str = "lowest"
    rows: str = "samples_first"
    reach: str = "all"
    has_position_bias: bool = False
    rotates: bool = False
    repeats: bool = False
    is_static: bool = False
    near_miss: str | None = None
    gain: float = 1
    inner_width: int = 2 * WIDTH
    samples: int = 4
    length: int = 12


def random_design(rng):
    design = Design(
        head=rng.choice([*BLIND_HEADS, "tokens", "plain_mean"]),
        mask=rng.choice(MASKS),
        rows=rng.choice(["samples_first", "positions_first", "flat"]),
        reach=rng.choice(["all", "all", "causal", "window"]),
        has_position_bias=rng.random() < 0.2,
        rotates=rng.random() < 0.3,
        repeats=rng.random() < 0.2,
        is_static=rng.random() < 0.3,
        near_miss=rng.choice(NEAR_MISSES) if rng.random() < 0.25 else None,
        inner_width=WIDE if rng.random() < 0.25 else 2 * WIDTH,
        samples=int(rng.choice([1, 2, 5, 8])),
        length=int(rng.choice([2, 8, 16, 21])),
    )
    return design if design.mask in SPELLED_MASKS else replace(design, has_position_bias=False, reach="all")


def padding(rng, design, side):
    """A mask of zeros and ones, in which every sample has a real token and the last has padding."""
    counts = rng.integers(1, design.length + 1, design.samples)
    counts[-1] = max(design.length // 2, 1)
    mask = (np.arange(design.length) < counts[:, None]).astype(np.float32)
    if side == "holes":
        return rng.permuted(mask, axis=1)
    return mask[:, ::-1].copy() if side == "left" else mask


def feeds_for(rng, design, side="right"):
    tokens = rng.standard_normal((design.samples, design.length, WIDTH)).astype(np.float32)
    return {"tokens": tokens, "mask": padding(rng, design, side)}


class Transformer:
    """Two layers and a head. The weights are the same for every design."""

    def __init__(self, design):
        self.design = design
        self.rng = np.random.default_rng(0)
        self.nodes, self.constants = [], {}
        self.samples, self.length = (self.op("Shape", "tokens", start=axis, end=axis + 1) for axis in (0, 1))
        self.positions = self.op("Range", np.int64(0), self.op("Squeeze", self.length), np.int64(1))
        self.is_real = self.op("Cast", "mask", to=TensorProto.BOOL)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants[f"c{len(self.constants)}"] = (
                    np.float32(value) if type(value) is float else value
                )
            names.append(value if isinstance(value, str) else f"c{len(self.constants) - 1}")
        results = [f"v{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op_type, names, results, **attributes))
        return results[0] if outputs == 1 else results

    def weights(self, *shape):
        return (self.rng.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)

    def dense(self, x, inputs=WIDTH, outputs=WIDTH, gain=1):
        return self.op(
            "Add", self.op("MatMul", x, gain * self.weights(inputs, outputs)), self.weights(outputs)
        )

    def to_rows(self, x):
        if self.design.rows == "flat":
            return self.op("Reshape", x, ints(-1, WIDTH))
        return self.op("Transpose", x, perm=[1, 0, 2]) if self.design.rows == "positions_first" else x

    def from_rows(self, x):
        if self.design.rows == "flat":
            return self.op("Reshape", x, self.op("Concat", self.samples, self.length, ints(WIDTH), axis=0))
        return self.to_rows(x)

    def heads(self, x):
        return self.op("Transpose", self.op("Reshape", x, ints(0, 0, HEADS, FEATURES)), perm=[0, 2, 1, 3])

    def rotated(self, x):
        places = self.op("Unsqueeze", self.op("Cast", self.positions, to=TensorProto.FLOAT), ints(1))
        angles = self.op("Mul", places, np.linspace(0.1, 1, FEATURES, dtype=np.float32))
        low, high = self.op("Split", x, axis=-1, num_outputs=2, outputs=2)
        turned = self.op("Concat", self.op("Neg", high), low, axis=-1)
        return self.op(
            "Add", self.op("Mul", x, self.op("Cos", angles)), self.op("Mul", turned, self.op("Sin", angles))
        )

    def distances(self):
        return self.op("Sub", self.positions, self.op("Unsqueeze", self.positions, ints(1)))

    def masked(self, scores):
        design = self.design
        if design.has_position_bias:
            places = self.op("Add", self.op("Clip", self.distances(), np.int64(-4), np.int64(4)), np.int64(4))
            scores = self.op("Add", scores, self.op("Gather", self.weights(HEADS, 9), places, axis=1))
        if design.reach == "all" and design.mask in ("lowest", "small"):
            absent = self.op("Sub", 1.0, self.op("Unsqueeze", "mask", ints(1, 2)))
            return self.op("Add", scores, self.op("Mul", absent, LOWEST if design.mask == "lowest" else -1e4))
        seen = self.op("Unsqueeze", self.is_real, ints(1, 2))
        if design.reach == "causal":
            seen = self.op("And", seen, self.op("LessOrEqual", self.distances(), np.int64(0)))
        if design.reach == "window":
            seen = self.op("And", seen, self.op("Less", self.op("Abs", self.distances()), np.int64(3)))
        if design.mask == "on_scores":
            return self.op("Where", seen, scores, LOWEST)
        fill = {"lowest": LOWEST, "small": -1e4, "infinite": -np.inf}[design.mask]
        return self.op("Add", scores, self.op("Where", seen, 0.0, fill))

    def attend(self, rows, has_mask):
        design = self.design
        operands = [self.from_rows(self.dense(rows, gain=gain)) for gain in (design.gain, design.gain, 1)]
        if design.mask == "microsoft" and has_mask:
            mask = self.op("Cast", "mask", to=TensorProto.INT32)
            return self.op("MultiHeadAttention", *operands, "", mask, num_heads=HEADS, domain="com.microsoft")
        query, key, value = map(self.heads, operands)
        if design.rotates:
            query, key = self.rotated(query), self.rotated(key)
        if design.mask == "standard" and has_mask:
            shape = self.op("Concat", ints(1, 1), self.length, ints(1), axis=0)
            seen = self.op("Expand", self.op("Unsqueeze", self.is_real, ints(1, 2)), shape)
            mixed = self.op("Attention", query, key, value, seen)
        else:
            scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 1, 3, 2]))
            scores = self.op("Mul", scores, FEATURES**-0.5)
            mixed = self.op("MatMul", self.op("Softmax", self.masked(scores) if has_mask else scores), value)
        return self.op("Reshape", self.op("Transpose", mixed, perm=[0, 2, 1, 3]), ints(0, 0, WIDTH))

    def layer(self, x, has_mask=True):
        rows = self.to_rows(x)
        rows = self.op("Add", rows, self.dense(self.to_rows(self.attend(rows, has_mask))))
        rows = self.op("LayerNormalization", rows, np.ones(WIDTH, np.float32))
        wide = self.op("Relu", self.dense(rows, outputs=self.design.inner_width))
        rows = self.op("Add", rows, self.dense(wide, inputs=self.design.inner_width))
        if self.design.repeats:
            spread = self.op("Expand", self.dense(rows, outputs=1), self.op("Shape", rows))
            rows = self.op("Add", rows, self.dense(spread))
        return self.from_rows(self.op("LayerNormalization", rows, np.ones(WIDTH, np.float32)))

    def near_miss(self, x):
        """Lets padding reach the real tokens."""
        match self.design.near_miss:
            case "across_positions" | "across_samples" as kind:
                return self.op(
                    "Sub", x, self.op("ReduceMean", x, ints(1 if kind == "across_positions" else 0))
                )
            case "running_sum":
                return self.op("CumSum", x, np.int64(1), reverse=1)
            case "dynamic_range":
                _, scale, _ = self.op("DynamicQuantizeLinear", x, outputs=3)
                return self.op("Mul", x, self.op("Mul", scale, 50.0))
            case "unmasked":
                return self.layer(x, has_mask=False)
            case "reversed":
                return self.op("Slice", x, ints(-1), ints(-(2**62)), ints(1), ints(-1))
        return x

    def last_real(self):
        places = self.op("Mul", self.positions, self.op("Cast", self.is_real, to=TensorProto.INT64))
        return self.op("ArgMax", places, axis=1)

    def head(self, x):
        weights = self.op("Unsqueeze", "mask", ints(2))
        match self.design.head:
            case "first" | "last" as end:
                return self.dense(self.op("Gather", x, np.int64(0 if end == "first" else -1), axis=1))
            case "sliced":
                return self.op("Slice", self.dense(x), ints(-1), ints(2**63 - 1), ints(1))
            case "mean":
                return self.op("ReduceSum", self.op("Mul", x, weights), ints(1))
            case "product":
                return self.op("MatMul", self.op("Unsqueeze", "mask", ints(1)), x)
            case "max":
                is_padding = self.op("Equal", weights, 0.0)
                return self.op("ReduceMax", self.op("Where", is_padding, -9.0, x), ints(1))
            case "last_real":
                return self.op("GatherND", x, self.last_real(), batch_dims=1)
            case "last_real_flat":
                starts = self.op("Range", np.int64(0), self.op("Squeeze", self.samples), np.int64(1))
                starts = self.op("Unsqueeze", self.op("Mul", starts, self.length), ints(1))
                return self.op(
                    "Gather", self.op("Flatten", x, axis=2), self.op("Add", starts, self.last_real())
                )
            case "last_real_elements":
                places = self.op("Expand", self.op("Unsqueeze", self.last_real(), ints(2)), ints(1, 1, WIDTH))
                return self.op("GatherElements", x, places, axis=1)
            case "filled":
                return self.op("Where", self.op("Equal", weights, 0.0), -1e4, self.dense(x, outputs=1))
            case "penalised":
                penalties = self.op("Mul", self.op("Sub", 1.0, weights), -1e4)
                return self.op("Squeeze", self.op("Add", self.dense(x, outputs=1), penalties), ints(2))
            case "plain_mean":
                return self.op("ReduceMean", x, ints(1))
        return self.dense(x, outputs=3)

    def model(self):
        result = self.head(self.layer(self.near_miss(self.layer("tokens"))))
        feeds = feeds_for(self.rng, self.design)
        return make_model(
            self.nodes, feeds, [result], self.constants, opset=23, dynamic=not self.design.is_static
        )


def transformer(design):
    return Transformer(design).model()
