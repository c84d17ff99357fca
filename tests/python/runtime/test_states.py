"""Caches and other states whose input and output are bound to one buffer."""

import numpy as np
import pytest
from onnx import helper

import sardonyx
from formulas import formula_model, operators
from microsoft import MICROSOFT
from models import LEVELS, assert_same, ints, load, make_model, node_model, normal, run
from peer import load_peer

STALE = 7
HEADS = {"num_heads": 4, "kv_num_heads": 2}


def run_in_place(session, feeds, links):
    """`links` names the input whose array each of some outputs is to fill. Returns all the outputs."""
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    for output in session.get_outputs():
        if output.name in links:
            array = feeds[links[output.name]]
            binding.bind_output(output.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        else:
            binding.bind_output(output.name)
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def copies(feeds):
    return {name: array.copy() for name, array in feeds.items()}


def decoder(dtype=np.float32, caches=None, constants=None, **attributes):
    """A GroupQueryAttention that takes its lengths from a mask, as those of genai's model builder do."""
    constants = {name: normal(5 + i, 700, 8, dtype=dtype) / 2 for i, name in enumerate(["cos", "sin"])} | (
        constants or {}
    )
    scales = ["", "", "", "k_scale", "v_scale"] if "k_scale" in constants else []
    nodes = [
        helper.make_node("ReduceSum", ["mask", "one"], ["counts"], keepdims=0),
        helper.make_node("Sub", ["counts", "one"], ["last64"]),
        helper.make_node("Cast", ["last64"], ["last"], to=6),
        helper.make_node("Shape", ["mask"], ["total64"], start=1),
        helper.make_node("Cast", ["total64"], ["total"], to=6),
        # Enough nodes that do not depend on the length for a plan that leaves it open.
        *(helper.make_node("Softmax", [f"x{i}"], [f"x{i + 1}"], axis=2) for i in range(12)),
        helper.make_node("Add", ["x0", "x12"], ["x"]),
        helper.make_node(
            "GroupQueryAttention",
            ["x", "", "", "k", "v", "last", "total", "cos", "sin", *scales],
            ["y", "new_k", "new_v"],
            domain="com.microsoft",
            do_rotary=1,
            **HEADS,
            **attributes,
        ),
    ]
    cache = np.zeros((1, 2, 1, 16), caches or dtype)
    feeds = {"x0": np.zeros((1, 1, 128), dtype), "mask": np.ones((1, 1), np.int64), "k": cache, "v": cache}
    return make_model(
        nodes, feeds, ["y", "new_k", "new_v"], constants | {"one": ints(1)}, opset=21, dynamic=True
    )


CACHES = {"new_k": "k", "new_v": "v"}
INT8 = {"caches": np.int8, "kv_cache_bit_width": 8}
DECODERS = {
    "plain": {},
    "window": {"local_window_size": 40, "softcap": 3.0},
    "float16": {"dtype": np.float16},
    "int8": INT8
    | {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR"}
    | {"constants": {"k_scale": np.float32([0.03]), "v_scale": np.float32([0.04])}},
    "int8 by channel": INT8
    | {"k_quant_type": "PER_CHANNEL", "v_quant_type": "PER_CHANNEL"}
    | {"constants": {f"{n}_scale": 0.03 + abs(normal(i, 1, 2, 1, 16)) / 50 for i, n in enumerate("kv")}},
    "sliding": {"local_window_size": 5, "sliding_window_cache": 1},
}


def steps(prompts, dtype, count=16):
    """The feeds of a prompt that is padded on the right, and then of single tokens."""
    for step in range(count + 1):
        mask = np.int64(np.arange(max(prompts) + step) < np.add(prompts, step)[:, None])
        yield {"x0": normal(step, len(prompts), 1 if step else max(prompts), 128, dtype=dtype), "mask": mask}


@pytest.mark.parametrize("prompts", [[5], [9], [505, 250]], ids=["short", "longer", "ragged"])
@pytest.mark.parametrize("kind", DECODERS)
def test_generation_matches_the_peer_with_shared_and_separate_buffers(kind, prompts):
    model = decoder(**DECODERS[kind])
    dtype = DECODERS[kind].get("dtype", np.float32)
    tolerance = {"float16": 2e-2, "int8": 2e-3, "int8 by channel": 2e-3}.get(kind, 1e-4)
    slides = kind == "sliding"
    if slides:
        # The peer refuses padding there.
        prompts = [max(prompts)] * len(prompts)
    shape = (len(prompts), 2, 7 if slides else 600, 16)
    shared = {name: np.full(shape, STALE, DECODERS[kind].get("caches", dtype)) for name in "kv"}
    ours = theirs = {name: array[:, :, : 7 if slides else 0].copy() for name, array in shared.items()}
    peer, in_place, separate = load_peer(model), load(model, threads=2), load(model)
    for step, feeds in enumerate(steps(prompts, dtype)):
        expected = peer.run(None, feeds | theirs)
        apart = separate.run(None, feeds | ours)
        together = run_in_place(in_place, feeds | shared, CACHES)
        theirs, ours = (dict(zip("kv", outputs[1:], strict=True)) for outputs in (expected, apart))
        for sample, prompt in enumerate(prompts):
            tokens = slice(1 if step else prompt)
            assert_same(apart[0][sample, tokens], expected[0][sample, tokens], tolerance, tolerance)
            np.testing.assert_array_equal(together[0][sample, tokens], apart[0][sample, tokens])
            rows = slice(min(prompt + step, 5) if slides else prompt + step)
            for name in "kv":
                np.testing.assert_array_equal(shared[name][sample, :, rows], ours[name][sample, :, rows])
    if not slides:
        assert (shared["k"][:, :, max(prompts) + 16 :] == STALE).all()


@pytest.mark.parametrize("kind", DECODERS)
def test_one_step_appends_converts_and_attends(kind):
    session = load(decoder(**DECODERS[kind]))
    dtype = DECODERS[kind].get("dtype", np.float32)
    caches = {name: np.zeros((1, 2, 7, 16), DECODERS[kind].get("caches", dtype)) for name in "kv"}
    assert "CachedAttention" in operators_run(session, next(steps([1], dtype)) | caches)


def operators_run(session, feeds):
    return [step["op_type"] for step in session._profile_steps(feeds)]


@pytest.mark.parametrize("level", LEVELS)
def test_a_full_buffer_is_an_error(level):
    session = load(decoder(), level)
    shared = {name: np.zeros((1, 2, 8, 16), np.float32) for name in "kv"}
    *fitting, last = steps([2], np.float32, 7)
    for feeds in fitting:
        run_in_place(session, feeds | shared, CACHES)
    with pytest.raises(Exception, match=r"cache of length 8|bound to float32\[1, 2, 8, 16\]"):
        run_in_place(session, last | shared, CACHES)
    # The plan for a shared buffer must not serve a run without one.
    assert session.run(None, last | shared)[1].shape == (1, 2, 9, 16)


def test_an_error_in_many_fused_nodes_gives_its_cause_before_their_names():
    text = """new_k = Concat<axis = 2>(k, fresh)  new_v = Concat<axis = 2>(v, fresh)
        t = Transpose<perm = [0, 1, 3, 2]>(new_k)  p = MatMul(q, t)  w = Softmax(p)  y = MatMul(w, new_v)"""
    feeds = {name: normal(i, 1, 2, 5, 8) for i, name in enumerate("kv")}
    feeds |= {"q": normal(2, 1, 2, 3, 8), "fresh": normal(3, 1, 2, 3, 8)}
    model = formula_model(text, feeds, {}, outputs=["y", "new_k", "new_v"], symbols={5: "past"})
    with pytest.raises(sardonyx.Error) as raised:
        load(model).run(None, feeds | {"v": normal(4, 1, 2, 6, 8)})
    cause, names = str(raised.value).split(" (the nodes are ")
    assert cause.endswith("In fused nodes: there are 8 keys, but 9 values")
    assert sorted(names.removesuffix(")").split(", ")) == ["'new_k'", "'new_v'", "'p'", "'t'", "'w'", "'y'"]


def test_a_past_that_is_not_bound_as_the_present_stays_as_it_is():
    feeds = next(steps([3], np.float32)) | {name: normal(0, 1, 2, 8, 16) for name in "kv"}
    before = copies(feeds)
    expected = run(decoder(), feeds)
    actual = run_in_place(load(decoder()), feeds, {"new_k": "k"})
    assert_same(actual[0], expected[0])
    assert_same(feeds["v"], before["v"])


def test_buffers_that_are_crossed_or_given_twice_are_filled_after_the_run():
    _, feeds = steps([3], np.float32, 1)
    keys, values = normal(0, 1, 2, 8, 16), normal(1, 1, 2, 8, 16)
    for caches, links in [
        ({"k": keys, "v": values}, {"new_k": "v", "new_v": "k"}),
        ({"k": keys, "v": keys}, {"new_k": "k"}),
    ]:
        expected = run(decoder(), feeds | caches)
        assert_same(run_in_place(load(decoder()), feeds | caches, links), expected)


BUFFERS = [normal(seed, 2, 2, 9, 4) for seed in (3, 4)]
TOKENS = [normal(seed, 2, 2, 8) for seed in range(3)]
STATEFUL = {
    "TensorScatter": ([BUFFERS[0], normal(0, 2, 2, 3, 4), ints(1, 5)], {}, {"out0": "in0"}),
    "ScatterND": ([normal(0, 5, 3), ints(3, 1)[:, None], normal(1, 2, 3)], {}, {"out0": "in0"}),
    "CausalConvWithState": (
        [normal(0, 2, 3, 2), normal(1, 3, 1, 5), None, normal(2, 2, 3, 4)],
        {"outputs": 2},
        {"out1": "in3"},
    ),
    "LinearAttention": (
        [*TOKENS, normal(3, 2, 2, 4, 4)],
        {"outputs": 2, "q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"},
        {"out1": "in3"},
    ),
    "MultiHeadAttention": (
        [*TOKENS, None, np.int32([[1] * 6, [0] + [1] * 5]), normal(5, 1, 2, 2, 6), *BUFFERS, np.int32([4])],
        MICROSOFT | {"outputs": 3, "num_heads": 2, "unidirectional": 1},
        {"out1": "in6", "out2": "in7"},
    ),
}


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("op_type", STATEFUL)
def test_a_state_in_place_gives_what_a_copy_does(op_type, level):
    inputs, arguments, links = STATEFUL[op_type]
    model, feeds = node_model(op_type, inputs, **arguments)
    session, feeds = load(model, level), copies(feeds)
    for _ in range(2):
        expected = session.run(None, feeds)
        assert_same(run_in_place(session, feeds, links), expected, 0, 0)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("reader", ["Neg", "Flatten", "Identity"])
def test_a_state_that_another_node_reads_keeps_its_old_value_for_that(reader, level):
    feeds = {"cache": normal(0, 1, 2, 5, 4), "new": normal(1, 1, 2, 1, 4)}
    nodes = [
        helper.make_node(reader, ["cache"], ["early"]),
        helper.make_node("TensorScatter", ["cache", "new"], ["next"]),
        helper.make_node(reader, ["cache"], ["late"]),
    ]
    model = make_model(nodes, feeds, ["next", "early", "late"])
    expected = run(model, feeds)
    assert_same(run_in_place(load(model, level), feeds, {"next": "cache"}), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_the_standard_attention_on_scattered_caches(dtype):
    nodes = [
        *(
            helper.make_node("TensorScatter", [name, f"fresh_{name}", "start"], [f"new_{name}"])
            for name in "kv"
        ),
        helper.make_node("Attention", ["q", "new_k", "new_v", "", "", "", "count"], ["y"]),
    ]
    feeds = {name: normal(i, 2, 2, 600, 8, dtype=dtype) for i, name in enumerate("kv")}
    feeds |= {f"fresh_{name}": normal(2 + i, 2, 2, 1, 8, dtype=dtype) for i, name in enumerate("kv")}
    feeds |= {"q": normal(4, 2, 6, 1, 8, dtype=dtype), "start": ints(3, 520), "count": ints(4, 521)}
    model = make_model(nodes, feeds, ["y", "new_k", "new_v"], opset=24)
    expected = run(model, feeds, LEVELS[0])
    assert_same(run_in_place(load(model), feeds, CACHES), expected, 2e-3, 1e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("queries", [1, 5, 30])
def test_a_cache_that_grows_by_concat(dtype, queries):
    operands = [normal(i, 2, heads, queries, 24, dtype=dtype) for i, heads in enumerate([6, 2, 2])]
    past = [normal(i, 2, 2, 510, 24, dtype=dtype) for i in (3, 4)]
    model, feeds = node_model("Attention", [*operands, None, *past], outputs=3, is_causal=1, opset=23)
    session = load(model, threads=2)
    y, *caches = session.run(None, feeds)
    assert_same(y, run(model, feeds, LEVELS[0])[0], 2e-3, 1e-3)
    assert_same(caches, [np.concatenate(parts, 2) for parts in zip(past, operands[1:], strict=True)], 0, 0)
    assert "Concat" not in operators_run(session, feeds)


def test_a_mask_that_is_cut_to_the_length_of_the_cache():
    text = """new_k = Concat<axis = 2>(k, fresh)  new_v = Concat<axis = 2>(v, fresh)
        n = Shape<start = 2, end = 3>(new_k)  bias = Slice(mask, zero, n, zero)
        t = Transpose<perm = [0, 1, 3, 2]>(new_k)  p = MatMul(q, t)  s = Add(p, bias)  w = Softmax(s)
        y = MatMul(w, new_v)"""
    feeds = {name: normal(i, 1, 2, 5, 8) for i, name in enumerate("kv")}
    feeds |= {"q": normal(2, 1, 2, 3, 8), "fresh": normal(3, 1, 2, 3, 8), "mask": normal(4, 20)}
    options = {"outputs": ["y", "new_k", "new_v"], "symbols": {5: "past", 3: "tokens"}}
    steps_run = operators(text, feeds, {"zero": [0]}, **options)
    assert (steps_run["CachedAttention"], steps_run["Concat"]) == (1, 0)


@pytest.mark.parametrize("measured", ["new_k", "new_v"])
def test_a_cache_whose_heads_are_repeated(measured):
    text = f"""new_k = Concat<axis = 2>(k, fresh)  new_v = Concat<axis = 2>(v, fresh)
        n = Shape<start = 2>({measured})  apart = Concat<axis = 0>(groups, n)
        joined = Concat<axis = 0>(heads, n)
        k1 = Unsqueeze(new_k, two)  k2 = Expand(k1, apart)  k3 = Reshape(k2, joined)
        v1 = Unsqueeze(new_v, two)  v2 = Expand(v1, apart)  v3 = Reshape(v2, joined)
        t = Transpose<perm = [0, 1, 3, 2]>(k3)  p = MatMul(q, t)  w = Softmax(p)  y = MatMul(w, v3)"""
    feeds = {name: normal(i, 1, 2, 5, 8) for i, name in enumerate("kv")}
    feeds |= {"q": normal(2, 1, 6, 3, 8), "fresh": normal(3, 1, 2, 3, 8)}
    constants = {"groups": [1, 2, 3], "heads": [1, 6], "two": [2]}
    options = {"outputs": ["y", "new_k", "new_v"], "symbols": {5: "past", 3: "tokens"}}
    steps_run = operators(text, feeds, constants, **options)
    assert (steps_run["CachedAttention"], steps_run["Concat"], steps_run["Expand"]) == (1, 0, 0)


@pytest.mark.parametrize("queries", [1, 48])
def test_a_length_that_no_memory_could_hold_is_refused(queries):
    inputs = [normal(0, 1, queries, 3), None, None, None, None, np.int32([queries - 1]), np.int64(2**55)]
    model, feeds = node_model("GroupQueryAttention", inputs, num_heads=1, kv_num_heads=1, **MICROSOFT)
    with pytest.raises((MemoryError, sardonyx.RuntimeException)):
        run(model, feeds, threads=2)


@pytest.mark.parametrize("shares_buffers", [False, True])
def test_an_attention_with_a_bias_writes_its_cache(shares_buffers):
    q, k, v = (normal(i, 1, 1, heads * 16) for i, heads in enumerate([4, 2, 2]))
    past = [normal(i, 1, 2, 20 if shares_buffers else 5, 16) for i in (3, 4)]
    inputs = [q, k, v, *past, np.int32([5]), np.int32(6), None, None, None, normal(5, 1, 4, 1, 6)]
    model, feeds = node_model("GroupQueryAttention", inputs, outputs=3, **HEADS, **MICROSOFT)
    for value in model.graph.input[3:5]:
        value.type.tensor_type.shape.dim[2].dim_param = "past"
    session = load(model)
    assert "WriteCache" not in operators_run(session, feeds)
    caches = zip(model.graph.output[1:], model.graph.input[3:5], strict=True)
    links = {new.name: old.name for new, old in caches if shares_buffers}
    y, *written = run_in_place(session, copies(feeds), links)
    expected_y, *expected = load_peer(model).run(None, feeds)
    assert_same(y, expected_y, atol=1e-5)
    assert_same([cache[:, :, :6] for cache in written], [cache[:, :, :6] for cache in expected], 0, 0)


def test_repeated_heads_whose_batch_is_measured_on_the_past():
    def repeated(name):
        return f"""new_{name} = Concat<axis = 2>({name}, fresh)  {name}1 = Unsqueeze(new_{name}, two)
            {name}2 = Expand({name}1, apart)  {name}3 = Reshape<allowzero = 1>({name}2, joined)"""

    text = f"""batch = Shape<end = 1>(k)  old = Shape<start = 2, end = 3>(k)
        tokens = Shape<start = 2, end = 3>(angles)  n = Add(old, tokens)
        own = Concat<axis = 0>(batch, two, tokens, features)  split = Reshape<allowzero = 1>(raw, own)
        fresh = Mul(split, angles)  apart = Concat<axis = 0>(batch, groups, n, features)
        joined = Concat<axis = 0>(batch, heads, n, features)  {repeated("k")}  {repeated("v")}
        t = Transpose<perm = [0, 1, 3, 2]>(k3)  p = MatMul(q, t)  w = Softmax(p)  y = MatMul(w, v3)"""
    feeds = {name: normal(i, 4, 2, 5, 8) for i, name in enumerate("kv")}
    feeds |= {"q": normal(2, 4, 6, 3, 8), "raw": normal(3, 4, 3, 16), "angles": normal(4, 4, 1, 3, 8)}
    constants = {"groups": [2, 3], "heads": [6], "two": [2], "features": [8]}
    options = {"outputs": ["y", "new_k", "new_v"], "symbols": {4: "batch", 5: "past", 3: "tokens"}}
    steps_run = operators(text, feeds, constants, **options)
    assert (steps_run["CachedAttention"], steps_run["Concat"]) == (1, 0)
