"""Copies, gathers, scatters and searches on random shapes, which reach every loop and its edges."""

import numpy as np
import pytest

from formulas import checked_steps
from models import assert_same, ints, node_model, normal, run

# Lengths on both sides of a vector, a tile and a batch of indices.
LENGTHS = [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 15, 16, 17, 31, 33, 64, 70, 129, 300, 1100, 5000, 40_000]
MOST_ELEMENTS = 200_000

every_size = pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64, np.complex128, object])


def random_tensors(dtype, count=60, least_rank=1):
    """Yields the generator too, for the rest of a case."""
    random = np.random.default_rng(np.dtype(dtype).num)
    most = MOST_ELEMENTS if np.issubdtype(dtype, np.integer) else 3000
    while count > 0:
        shape = random.choice(LENGTHS, random.integers(least_rank, 5))
        if np.prod(shape, dtype=float) <= most:
            count -= 1
            yield random, elements(random, shape, dtype)


def elements(random, shape, dtype):
    numbers = random.integers(2**62, size=shape)
    return numbers.astype(str).astype(object) if dtype is object else numbers.astype(dtype)


def check(random, op_type, inputs, *expected, **attributes):
    model, feeds = node_model(op_type, inputs, outputs=len(expected), **attributes)
    for actual, wanted in zip(run(model, feeds, threads=int(random.choice([1, 3]))), expected, strict=True):
        assert actual.dtype == wanted.dtype
        assert np.array_equal(actual, wanted, equal_nan=wanted.dtype.kind == "f"), (
            inputs[0].shape,
            attributes,
        )


@every_size
def test_transpose(dtype):
    for random, x in random_tensors(dtype, 120, least_rank=2):
        perm = random.permutation(x.ndim).tolist()
        check(random, "Transpose", [x], x.transpose(perm), perm=perm)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32, np.int64])
@pytest.mark.parametrize("channels", [2, 3, 4, 5, 8, 13])
def test_few_channels(dtype, channels):
    random = np.random.default_rng(channels)
    for pixels in [3, 4, 8, 9, 16, 17, 19, 32, 33, 75]:
        x = elements(random, (pixels, channels), dtype)
        check(random, "Transpose", [x], x.T)
        check(random, "Transpose", [x.T.copy()], x)
        check(random, "Concat", np.split(x, channels, 1), x, axis=1)
        check(random, "Gather", [x, np.int64(-1)], x[:, -1], axis=1)
        check(random, "Tile", [x[:, :1], ints(1, channels)], x[:, [0] * channels])


@every_size
def test_slice(dtype):
    for random, x in random_tensors(dtype):
        steps = random.choice([1, 1, 1, -1, -1, 2, 3, 4, -2, 5], x.ndim)
        starts = np.where(steps > 0, random.integers(np.minimum(x.shape, 2)), -1)
        ends = steps * 10**6
        expected = x[tuple(map(slice, starts, ends, steps))]
        check(random, "Slice", [x, starts, ends, np.arange(x.ndim), steps], expected)


@every_size
def test_tile_and_expand(dtype):
    for random, x in random_tensors(dtype):
        is_repeated = random.random(x.ndim) < 0.5
        first = x[tuple(slice(1 if repeated else None) for repeated in is_repeated)]
        check(random, "Expand", [first, ints(*x.shape)], np.broadcast_to(first, x.shape))
        repeats = np.ones(x.ndim, np.int64)
        repeats[random.integers(x.ndim)] = random.choice([2, 3, 40]) if x.size < 5000 else 2
        check(random, "Tile", [x, repeats], np.tile(x, repeats))


@every_size
def test_concat_and_split(dtype):
    for random, x in random_tensors(dtype, 40):
        axis = int(random.integers(x.ndim))
        parts = np.split(x, np.sort(random.integers(x.shape[axis] + 1, size=random.integers(1, 5))), axis)
        check(random, "Concat", parts, x, axis=axis)
        check(random, "Split", [x, ints(*(part.shape[axis] for part in parts))], *parts, axis=axis)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(dtype, mode):
    for random, x in random_tensors(dtype, 25):
        pads = random.choice([0, 0, 0, 1, 2, 5], (x.ndim, 2))
        pads[-1, 1] = random.choice([0, 3, 40]) if x.size < 5000 else 0
        check(random, "Pad", [x, pads.T.ravel()], np.pad(x, pads, mode), mode=mode)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_trilu_and_one_hot(dtype):
    for random, x in random_tensors(dtype, 30, least_rank=2):
        diagonal, upper = random.integers(-3, 4), int(random.integers(2))
        check(random, "Trilu", [x, diagonal], (np.triu if upper else np.tril)(x, diagonal), upper=upper)
        indices, axis = random.integers(-4, 4, x.shape), int(random.integers(x.ndim + 1))
        is_hot = (indices[..., None] == np.arange(3)) | (indices[..., None] == np.arange(-3, 0))
        values = np.array([5, 9], dtype)
        check(random, "OneHot", [indices, 3, values], np.moveaxis(values[is_hot * 1], -1, axis), axis=axis)


def random_indices(random, length, shape):
    """Of either type, and in half of the cases with negative ones."""
    return random.integers(-length * random.integers(2), length, shape).astype(random.choice(["i4", "i8"]))


@every_size
def test_gathers(dtype):
    for random, x in random_tensors(dtype, 30):
        axis = int(random.integers(x.ndim))
        length = x.shape[axis]
        count = min(random.choice(LENGTHS), 2 * length)
        for indices in [random_indices(random, length, count), np.arange(length)[:: random.choice([-1, 2])]]:
            check(random, "Gather", [x, indices], np.take(x, indices, axis), axis=axis)
        indices = random_indices(random, length, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
        check(random, "GatherElements", [x, indices], np.take_along_axis(x, indices, axis), axis=axis)
        tuples = random_indices(random, length, (*x.shape[:axis], count, 1)).astype(np.int64)
        places = tuples.reshape(*tuples.shape[:-1], *[1] * (x.ndim - axis - 1))
        check(random, "GatherND", [x, tuples], np.take_along_axis(x, places, axis), batch_dims=axis)


@pytest.mark.parametrize("index", [3000, -3001, 2**63 - 1, -(2**63)])
@pytest.mark.parametrize("op_type", ["Gather", "GatherElements"])
def test_one_bad_index_among_many_is_found(op_type, index):
    for place in [2, 40, 2047, 2099]:
        indices = np.random.default_rng(0).integers(3000, size=2100)
        indices[place] = index
        with pytest.raises(Exception, match=f"the index {index} is out of range"):
            run(*node_model(op_type, [normal(0, 3000), indices]))


def scattered(x, places, updates, reduction):
    result = x.copy()
    if reduction == "none":
        result[places] = updates
    else:
        {"add": np.add, "max": np.maximum}[reduction].at(result, places, updates)
    return result


@pytest.mark.parametrize("reduction", ["none", "add", "max"])
def test_scatters_keep_the_order_of_their_updates(reduction):
    """Float sums show any other order in their last bits."""
    for random, integers in random_tensors(np.int16, 25):
        x, axis = np.float32(integers) / 7, int(random.integers(integers.ndim))
        updates = normal(0, *x.shape)
        places = list(np.indices(x.shape))
        places[axis] = random_indices(random, x.shape[axis], x.shape)
        expected = scattered(x, tuple(places), updates, reduction)
        check(random, "ScatterElements", [x, places[axis], updates], expected, axis=axis, reduction=reduction)
        tuples = random.integers(x.shape[: axis + 1], size=(np.prod(x.shape[: axis + 1]), axis + 1))
        updates = updates.reshape(-1, *x.shape[axis + 1 :])
        expected = scattered(x, tuple(tuples.T), updates, reduction)
        check(random, "ScatterND", [x, tuples, updates], expected, reduction=reduction)


@pytest.mark.parametrize(
    "rest",
    [
        "s = ScatterND(t, i, u) y = Neg(s)",
        "s = ScatterND(t, i, u) y = Sub(s, t)",
        "s = ScatterND(t, all, t) y = Neg(s)",
    ],
)
def test_a_scatter_overwrites_only_data_that_nothing_else_reads(rest):
    feeds = {"x": normal(0, 4, 5), "u": normal(1, 2, 5)}
    steps = checked_steps(f"t = Relu(x) {rest}", feeds, {"i": [[3], [0]], "all": [[1], [2], [3], [0]]})
    assert "scatter" in [step["kernel"] for step in steps]


def test_non_zero_and_compress():
    for random, x in random_tensors(np.int32, 40):
        flags = random.random(x.shape) < random.choice([0, 0.002, 0.5, 1])
        check(random, "NonZero", [flags], np.array(np.nonzero(flags)))
        check(random, "Compress", [x, flags.ravel()], x[flags])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint32])
def test_top_k(dtype):
    for random, bits in random_tensors(np.int32, 50):
        x = (bits % random.choice([3, 1000, 2**23]) - 2).astype(dtype)
        if x.dtype.kind == "f":
            x.flat[random.integers(x.size, size=4)] = [np.nan, -np.inf, -np.nan, -0.0]
        axis, largest = int(random.integers(x.ndim)), int(random.integers(2))
        k = min(random.choice([1, 1, 2, 3, 8, 20, 32, 33, 100, 10**6]), x.shape[axis])
        keys = np.nan_to_num(np.float64(x), nan=np.inf)
        order = np.argsort(-keys if largest else keys, axis, stable=True).take(range(k), axis)
        check(
            random,
            "TopK",
            [x, ints(k)],
            np.take_along_axis(x, order, axis),
            order,
            axis=axis,
            largest=largest,
        )


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_lines_that_are_all_extreme(largest, k):
    limits = np.finfo(np.float32)
    floats = np.float32([np.nan, np.inf, -np.inf, limits.max, limits.min, 0, limits.smallest_subnormal])
    for values in [floats, ints(-(2**63), 2**63 - 1), np.uint64([0, 2**64 - 1])]:
        for length in [5, 100]:
            x = np.tile(values[:, None], (4, length))
            order = np.tile(np.arange(k), (len(x), 1))
            check(np.random.default_rng(0), "TopK", [x, ints(k)], x[:, :k], order, largest=largest)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.uint64])
def test_unique(dtype):
    for random, bits in random_tensors(np.int64, 15):
        x = (2 * bits >> random.choice([0, 50, 62])).astype(dtype) - dtype(1)
        x = x.reshape(len(x), -1)[:, :5]
        x[:, 0] = x[random.integers(min(len(x), 50), size=len(x)), 0]
        for data, axis in [(x.ravel(), {}), (x, {"axis": 0})]:
            values, firsts, inverse, counts = np.unique(data, True, True, True, **axis)
            check(random, "Unique", [data], values, firsts, inverse, counts, **axis)
            order = np.argsort(firsts)
            in_order = values[order], firsts[order], np.argsort(order)[inverse], counts[order]
            check(random, "Unique", [data], *in_order, sorted=0, **axis)


def suppressed(boxes, scores, limit, least_score):
    kept, areas = [], np.prod(boxes[:, 2:] - boxes[:, :2], 1)
    for i in np.argsort(-scores, stable=True):
        sides = np.minimum(boxes[kept, 2:], boxes[i, 2:]) - np.maximum(boxes[kept, :2], boxes[i, :2])
        shared = np.prod(np.maximum(sides, 0), 1)
        if scores[i] > least_score and not (shared / (areas[i] + areas[kept] - shared) > limit).any():
            kept.append(i)
    return kept


@pytest.mark.parametrize(("limit", "least_score"), [(0, -1), (0.3, 0.2), (0.6, 0.95)])
def test_non_max_suppression_of_many_boxes(limit, least_score):
    random = np.random.default_rng(0)
    corners = random.uniform(-50, 50, (500, 2))
    boxes = np.float32(np.concatenate([corners, corners + random.uniform(1, 20, (500, 2))], 1))
    scores = np.float32(random.random((3, 500)).round(2))
    limits = np.float32(limit), np.float32(least_score)
    expected = [[0, c, box] for c in range(3) for box in suppressed(boxes, scores[c], *limits)[:150]]
    assert_same(
        run(*node_model("NonMaxSuppression", [boxes[None], scores[None], 150, *limits])), [np.array(expected)]
    )
