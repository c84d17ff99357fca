"""The com.microsoft operators that generate text, around toy models that depend on all their caches."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import sardonyx
from microsoft import MICROSOFT, assert_as_peer, run_microsoft
from models import assert_at_every_level, assert_same, describe, ints, node_model, normal, run
from peer import run_peer
from sardonyx import optimizer

VOCABULARY, END, PAD, START = 80, 3, 0, 4
WEIGHTS = {"table": normal(0, VOCABULARY, 8), "places": normal(1, 40, 8), "head": normal(2, 8, VOCABULARY)}
WEIGHTS |= {"bias": np.float32(np.arange(VOCABULARY) == END) * 3}
WEIGHTS |= {"one": ints(1), "two": ints(2), "front": ints(0, 2), "pair": ints(0, 3)}
PROMPTS = np.int32([[PAD, 7, 9], [11, 12, 11]])

SELF = "float[b, 1, p, 8] {0}_key_self_0, float[b, 1, p, 8] {0}_value_self_0"
CROSS = "float[b, 1, e, 8] {0}_key_cross_0, float[b, 1, e, 8] {0}_value_cross_0"
LOGITS = f"float[b, s, {VOCABULARY}] logits"
HEAD = "wave = Sin(state)  raw = MatMul(wave, head)  logits = Add(raw, bias)"
EMBED = "new = Gather(table, {})  key = Unsqueeze(new, one)  value = Cos(key)"
ATTEND = f"""own = ReduceSum(present_key_self_0, two)  other = ReduceSum(present_value_self_0, two)
    far = ReduceSum({{0}}_key_cross_0, two)  wide = ReduceMean<axes = [2]>({{0}}_value_cross_0)
    sum = Sum(own, other, far, wide)  flat = Squeeze(sum, one)  state = Add(flat, new)  {HEAD}"""

GPT = f"""(int32[b, s] input_ids, int32[b, s] position_ids, int32[b, t] attention_mask,
    float[2, b, 1, p, 8] past_0) => ({LOGITS}, float[2, b, 1, t, 8] present_0) {{
    word = Gather(table, input_ids)  place = Gather(places, position_ids)  new = Add(word, place)
    key = Unsqueeze(new, front)  value = Cos(key)  both = Concat<axis = 0>(key, value)
    present_0 = Concat<axis = 3>(past_0, both)  mask = Cast<to = 1>(attention_mask)
    wide = Unsqueeze(mask, one)  column = Unsqueeze(wide, two)  seen = MatMul(column, present_0)
    sum = ReduceSum<keepdims = 0>(seen, pair)  state = Add(sum, new)  {HEAD} }}"""


def decoder_text(mask):
    return f"""(int32[b, 1] input_ids, {mask} {SELF.format("past")}, {CROSS.format("past")})
        => ({LOGITS}, {SELF.format("present").replace(" p,", " t,")}) {{ {EMBED.format("input_ids")}
        present_key_self_0 = Concat<axis = 2>(past_key_self_0, key)
        present_value_self_0 = Concat<axis = 2>(past_value_self_0, value)  {ATTEND.format("past")} }}"""


def encoder_text(inputs, encode, reads_prompt):
    crosses = f"""{encode}  present_key_cross_0 = Unsqueeze(encoder_hidden_states, one)
        present_value_cross_0 = Sin(present_key_cross_0)"""
    if not reads_prompt:
        return f"({inputs}) => ({CROSS.format('present')}) {{ {crosses} }}"
    return f"""({inputs}, int32[b, s] decoder_input_ids)
        => ({LOGITS}, float[b, e, 8] encoder_hidden_states,
            {SELF.format("present")}, {CROSS.format("present")}) {{
        {crosses}  {EMBED.format("decoder_input_ids")}
        present_key_self_0 = Identity(key)  present_value_self_0 = Identity(value)
        {ATTEND.format("present")} }}"""


def t5(reads_prompt):
    encode = """words = Gather(table, encoder_input_ids)  mask = Cast<to = 1>(encoder_attention_mask)
        column = Unsqueeze(mask, two)  encoder_hidden_states = Mul(words, column)"""
    inputs = "int32[b, e] encoder_input_ids, int32[b, e] encoder_attention_mask"
    return {
        "model_type": 1,
        "decoder_start_token_id": START,
        "encoder": encoder_text(inputs, encode, reads_prompt),
        "decoder": decoder_text("int32[b, e] encoder_attention_mask,"),
    }


WHISPER = {
    "model_type": 2,
    "decoder_start_token_id": START,
    "encoder": encoder_text(
        "float[b, e, 8] encoder_input_ids", "encoder_hidden_states = Neg(encoder_input_ids)", True
    ),
    "decoder": decoder_text(""),
    "translate_token_id": 5,
    "transcribe_token_id": 6,
    "start_of_lm_token_id": 7,
    "no_timestamps_token_id": 8,
    "beginning_timestamp_token_id": 20,
}


def search_model(op_type, inputs, outputs, **attributes):
    """The subgraphs read their weights from the outer graph. A number is an input of one element."""
    for key in {"encoder", "decoder", "init_decoder"} & set(attributes):
        attributes[key] = onnx.parser.parse_graph(f"{key} {attributes[key]}")
    kinds = {int: np.int32, float: np.float32}
    feeds = {
        f"in{i}": np.array([value], kinds[type(value)]) if type(value) in kinds else value
        for i, value in enumerate(inputs)
        if value is not None
    }
    names = [f"in{i}" if f"in{i}" in feeds else "" for i in range(len(inputs))]
    results = [helper.make_tensor_value_info(f"out{i}", 1 if i else 6, None) for i in range(outputs)]
    attributes |= {"domain": "com.microsoft", "eos_token_id": END, "pad_token_id": PAD}
    node = helper.make_node(op_type, names, [result.name for result in results], **attributes)
    weights = [numpy_helper.from_array(array, name) for name, array in WEIGHTS.items()]
    graph = helper.make_graph([node], "search", [describe(*feed) for feed in feeds.items()], results, weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def assert_searches_as_peer(*arguments, **attributes):
    model, feeds = search_model(*arguments, **attributes)
    assert_at_every_level(model, feeds, run_peer(model, feeds), rtol=1e-4, atol=1e-4)


def allowed(seed, *shape):
    return np.int32(normal(seed, *shape, VOCABULARY) > -0.5)


@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ([0, 1.0], {}),
        ([9, 1.5, allowed(0), allowed(1, 2)], {"no_repeat_ngram_size": 2}),
        (
            [0, 0.5, None, None, np.int32([[1, 1, 1], [0, 1, 1]])],
            {"init_decoder": GPT, "no_repeat_ngram_size": 1},
        ),
    ],
)
def test_greedy_search(more, attributes):
    model, feeds = search_model("GreedySearch", [PROMPTS, 20, *more], 1, decoder=GPT, **attributes)
    [expected] = run_peer(model, feeds)
    # ONNX Runtime writes nothing once every text has ended.
    new_tokens = expected[:, PROMPTS.shape[1] :]
    new_tokens[:, np.logical_or.accumulate((new_tokens == PAD).all(axis=0))] = PAD
    assert_at_every_level(model, feeds, [expected])


@pytest.mark.parametrize(
    "model", [{"decoder": GPT}, t5(True), t5(False)], ids=["gpt", "t5", "t5 without logits"]
)
@pytest.mark.parametrize(
    ("more", "attributes"),
    [
        ([0, 1, 1, 1.0, 1.0], {"early_stopping": 1}),
        ([0, 4, 3, 0.7, 1.0], {"early_stopping": 1}),
        ([8, 3, 3, 1.0, 1.3, allowed(0), allowed(1, 2)], {"early_stopping": 1, "no_repeat_ngram_size": 2}),
    ],
)
def test_beam_search(model, more, attributes):
    assert_searches_as_peer("BeamSearch", [PROMPTS, 14, *more], 2, **model, **attributes)


@pytest.mark.parametrize("length_penalty", [0.0, 1.0, 2.0])
def test_a_beam_search_goes_on_while_a_sample_can_improve(length_penalty):
    def model_for(prompts):
        return search_model("BeamSearch", [prompts, 30, 0, 3, 2, length_penalty, 1.0], 2, decoder=GPT)

    alone = [run_peer(*model_for(prompt[None])) for prompt in PROMPTS]
    assert_at_every_level(
        *model_for(PROMPTS), [np.concatenate(parts) for parts in zip(*alone, strict=True)], atol=1e-4
    )


def test_a_saved_search_keeps_the_names_that_its_subgraph_is_read_by():
    model, feeds = search_model(
        "BeamSearch", [PROMPTS, 9, 0, 2, 1, 1.0, 1.0], 1, decoder=GPT, early_stopping=1
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "input_ids"
    feeds["input_ids"] = feeds.pop("in0")
    assert_same(run_peer(optimizer.optimize(model), feeds), run(model, feeds))


def test_the_scores_of_every_step():
    assert_searches_as_peer("BeamSearch", [PROMPTS, 7, 7, 2, 1, 1.0, 1.0], 3, decoder=GPT)


@pytest.mark.parametrize("prompt", [None, np.int32([[START, 6]] * 2)])
@pytest.mark.parametrize(("keeps_times", "temperature"), [(0, 1.0), (1, 1.0), (1, 0.6)])
def test_whisper_beam_search(prompt, keeps_times, temperature):
    inputs = [normal(3, 2, 5, 8), 16, 10, 3, 2, 1.0, 1.0, None, None, None, prompt, keeps_times, None, None]
    assert_searches_as_peer("WhisperBeamSearch", [*inputs, temperature], 2, early_stopping=1, **WHISPER)


@pytest.mark.parametrize(
    ("inputs", "decoder", "problem"),
    [
        ([PROMPTS, 3, 0, 2, 1], GPT, "max_length is 3, but the prompt already has 3 tokens"),
        ([PROMPTS, 9, 0, 2, 3], GPT, "but there are 2 and 3"),
        ([PROMPTS, 9, 0, 2, 1, 1.0, 1.0, np.int32([1])], GPT, r"input 7 must have the shape \[80\]"),
        ([PROMPTS, 9, 0, 2, 1], GPT.replace("int32[b, s] input_ids", "int32[b, 3] input_ids"), "'input_ids'"),
        ([PROMPTS, 9, 0, 2, 1], GPT.replace(") =>", ", int32[1] past_sequence_length) =>"), "in place"),
    ],
)
def test_a_faulty_search_is_refused(inputs, decoder, problem):
    with pytest.raises(sardonyx.Error, match=problem):
        run(*search_model("BeamSearch", inputs, 1, decoder=decoder))


@pytest.mark.parametrize("size", [1, 2, 3, 9])
def test_ngram_repeat_block(size):
    texts = ints([1, 2, 3, 1, 2, 4, 1, 2], [0, 0, 0, 5, 0, 1, 0, 0])
    assert_as_peer("NGramRepeatBlock", [texts, normal(0, 2, 6)], ngram_size=size)


def test_ngram_repeat_block_refuses_a_token_without_a_score():
    with pytest.raises(sardonyx.Error, match="token 6 is outside a vocabulary of 6"):
        run_microsoft("NGramRepeatBlock", [ints([6]), normal(0, 1, 6)], ngram_size=1)


@pytest.mark.parametrize(
    "costs", [normal(0, 5, 9), normal(1, 1, 7, 3), normal(2, 1, 4), np.round(normal(3, 6, 6))]
)
def test_dynamic_time_warping(costs):
    model, feeds = node_model("DynamicTimeWarping", [costs], **MICROSOFT)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT32
    assert_at_every_level(model, feeds, run_peer(model, feeds))
