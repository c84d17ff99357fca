"""Packages that use ONNX Runtime's C API give the same results, unchanged, under `sardonyx exec`."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import sardonyx
from c_library import OURS
from real.test_packages import PYTHON, files_for, peer_for, run

pytestmark = pytest.mark.slow

JOBS = Path(__file__).with_name("c_package_jobs.py")
DECODER = """
<ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
decoder (int64[batch, new] input_ids, int64[batch, total] attention_mask,
         float[batch, 1, past, 16] past_key_0, float[batch, 1, past, 16] past_value_0)
    => (float[batch, new, 50] logits,
        float[batch, 1, total, 16] present_key_0, float[batch, 1, total, 16] present_value_0)
    <int64 one = {1}, int64[1] axes = {1}>
{
    seen = ReduceSum<keepdims = 0>(attention_mask, axes)
    earlier = Sub(seen, one)
    lengths = Cast<to = 6>(earlier)
    shape = Shape(attention_mask)
    width = Gather(shape, one)
    total = Cast<to = 6>(width)
    packed = Gather(embeddings, input_ids)
    mixed, present_key_0, present_value_0 = com.microsoft.GroupQueryAttention
        <num_heads = 2, kv_num_heads = 1> (packed, , , past_key_0, past_value_0, lengths, total)
    logits = MatMul(mixed, head)
}"""


def write_decoder(folder):
    """One layer with random weights. The package passes one value as both its past and its present."""
    model, random = onnx.parser.parse_model(DECODER), np.random.default_rng(0)
    for name, shape in {"embeddings": (50, 64), "head": (32, 50)}.items():
        model.graph.initializer.append(
            onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
        )
    onnx.save(model, folder / "model.onnx")
    decoder = {
        "filename": "model.onnx",
        "head_size": 16,
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "num_hidden_layers": 1,
        "inputs": {"past_key_names": "past_key_%d", "past_value_names": "past_value_%d"},
        "outputs": {"present_key_names": "present_key_%d", "present_value_names": "present_value_%d"},
    }
    about = {"type": "llama", "vocab_size": 50, "context_length": 256, "eos_token_id": 0, "decoder": decoder}
    search = {"max_length": 256, "min_length": 100, "past_present_share_buffer": True}
    (folder / "genai_config.json").write_text(json.dumps({"model": about, "search": search}))


def write_voice(folder):
    """A Piper voice, with the metadata and the list of tokens that sherpa-onnx asks for."""
    [path] = files_for("piper", folder)
    about = json.loads(Path(f"{path}.json").read_text())
    model = onnx.load(path)
    facts = {
        "model_type": "vits",
        "comment": "piper",
        "language": "English",
        "voice": "en-us",
        "has_espeak": "1",
    }
    onnx.helper.set_model_props(
        model, facts | {"n_speakers": "1", "sample_rate": str(about["audio"]["sample_rate"])}
    )
    onnx.save(model, folder / "voice.onnx")
    tokens = "".join(f"{phoneme} {ids[0]}\n" for phoneme, ids in about["phoneme_id_map"].items())
    (folder / "tokens.txt").write_text(tokens, encoding="utf-8")


def write_tokenizer(folder):
    """MiniLM's, as one node."""
    [files] = files_for("fastembed", folder)
    numbers = json.loads((files / "tokenizer.json").read_text(encoding="utf-8"))["model"]["vocab"]
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21, "ai.onnx.contrib" : 1]>
        tokenizer (string[1] text) => (int64[n] tokens) {
            tokens, kinds, mask = ai.onnx.contrib.BertTokenizer<do_lower_case = 1>(text) }""")
    vocabulary = "\n".join(sorted(numbers, key=numbers.get))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("vocab_file", vocabulary))
    onnx.save(model, folder / "tokenizer.onnx")


PREPARATIONS = {
    "extensions": write_tokenizer,
    "sherpa": write_voice,
    "genai": write_decoder,
    "embed_anything": lambda folder: files_for("fastembed", folder),
}


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    return peer_for(PYTHON, tmp_path_factory.mktemp("peer"))


@pytest.mark.parametrize("job", PREPARATIONS)
def test_a_package_does_its_main_job(job, tmp_path, peer):
    PREPARATIONS[job](tmp_path)
    launcher = ["-m", "sardonyx", "exec", PYTHON, "-P"]
    ours = run(sys.executable, [*launcher, JOBS, job, tmp_path], Path(sardonyx.__file__).parents[1])
    theirs = run(PYTHON, [JOBS, job, tmp_path], peer)
    assert ours["libraries"] == [str(OURS.resolve())]
    assert theirs["libraries"]
    assert str(OURS.resolve()) not in theirs["libraries"]
    assert ours["exact"] == theirs["exact"] != []
    assert np.ptp(theirs["numbers"]) > 0.1
    np.testing.assert_allclose(ours["numbers"], theirs["numbers"], atol=1e-3 if job == "sherpa" else 1e-4)
