"""Which layers are spared, what is reported, and when nothing is written."""

import pickle

import numpy as np
import onnx
import pytest

import sardonyx
from decoders import make_decoder
from models import normal, run
from peer import run_peer
from sardonyx import _progress, quantizer
from sardonyx.quantization import quant_pre_process, quantize_dynamic
from text_models import operators, parse
from tuning import error_on, quantized, samples, spared, stored, two_products, weights, worst_error


def test_the_reported_error_is_that_of_the_last_quarter(tmp_path):
    model, data = two_products(), samples(12, 16, 64)
    report, result = quantized(tmp_path, model, data)
    assert (report.calibration_samples, report.held_out_samples, report.worst_output) == (9, 3, "y")
    assert report.error == pytest.approx(error_on(data[9:], result, model), rel=1e-4)
    assert report.bytes_after == (tmp_path / "out.onnx").stat().st_size < report.bytes_before / 3
    assert report.seconds_after is None
    assert quantized(tmp_path, model, data[:9] + samples(3, 16, 64, seed=0))[1] == result


def chain(count):
    """Layers of one size, each of which adds a little to its input."""
    nodes = " ".join(f"[layer{i}] p{i} = MatMul(h{i}, w{i}) h{i + 1} = Add(h{i}, p{i})" for i in range(count))
    constants = {f"w{i}": weights(i, 32, 32, depth=32) / (1 if i == 2 else 8) for i in range(count)}
    text = f"(float[n, 32] x) => (float[n, 32] y) {{ h0 = Identity(x) {nodes} y = Identity(h{count}) }}"
    return parse(text, **constants)


def test_a_layer_that_does_not_repay_is_spared(tmp_path):
    report, result = quantized(tmp_path, chain(32), samples(8, 64, 32))
    assert spared(report) == {"layer2": ("float32", "does not repay")}
    assert (report.layer_count, operators(result.graph).count("MatMulInteger")) == (32, 31)
    assert report.spared[0].error > report.error / 2


@pytest.mark.parametrize(("to", "precision"), [("int8", "float32"), ("int4", "int8")])
def test_layers_are_spared_until_the_bound_is_met(tmp_path, to, precision):
    model, data = chain(6), samples(8, 64, 32)
    loose, _ = quantized(tmp_path, model, data, to=to)
    assert not loose.spared
    report, result = quantized(tmp_path, model, data, to=to, max_error=loose.error / 2)
    assert spared(report) == {"layer2": (precision, "to meet the bound")}
    assert error_on(data[6:], result, model) <= loose.error / 2


def test_nothing_is_written_if_the_bound_is_missed(tmp_path):
    (tmp_path / "out.onnx").write_bytes(b"old")
    with pytest.raises(quantizer.Refused, match="above the bound of 1e-05") as refusal:
        quantized(tmp_path, two_products(), samples(8, 16, 64), max_error=1e-5, external_data=True)
    assert pickle.loads(pickle.dumps(refusal.value)).report.verdict == "too inaccurate"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "out.onnx"]
    assert (tmp_path / "out.onnx").read_bytes() == b"old"


def test_the_verdict_follows_the_times(tmp_path):
    try:
        report, _ = quantized(tmp_path, two_products(), samples(8, 1, 64), check_speed=True)
    except quantizer.Refused as refusal:
        report = refusal.report
    is_slower = report.seconds_after > report.seconds_before > 0
    assert report.verdict == ("slower" if is_slower else "good")
    assert (tmp_path / "out.onnx").exists() != is_slower


def test_the_worst_output_counts(tmp_path):
    text = """(float[n, 64] x) => (float[n, 32] y, int64[n, 1] top) {
        y = MatMul(x, w) top = ArgMax<axis = 1>(y) }"""
    model, data = (
        parse(text, w=weights(0, 64, 32, depth=64) / 50 + weights(1, 64, 1, depth=64)),
        samples(8, 64, 64),
    )
    report, result = quantized(tmp_path, model, data, max_error=1)
    changed = np.mean([run(result, feeds)[1] != run(model, feeds)[1] for feeds in data[6:]])
    assert (report.worst_output, report.error) == ("top", pytest.approx(changed))


BRANCHES = """(float[n, 64] x, bool c) => (float[n, 32] y) {
    y = If(c) <then_branch = t() => (float[n, 32] p) { [taken] p = MatMul(x, a) },
               else_branch = e() => (float[n, 32] q) { r = Relu(x) [other] q = MatMul(r, SECOND) }> }"""


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_a_branch_that_no_sample_takes_stays_in_floats(tmp_path, to):
    model = parse(
        BRANCHES.replace("SECOND", "b"), a=weights(0, 64, 32, depth=64), b=weights(1, 64, 32, depth=64)
    )
    data = [{**feeds, "c": np.array(True)} for feeds in samples(8, 32, 64)]
    report, result = quantized(tmp_path, model, data, to=to)
    assert spared(report) == {"other": ("float32", "not reached by the data")}
    assert 0 < worst_error(data, result, model) < 0.1
    assert error_on([{**data[0], "c": np.array(False)}], result, model) == 0


@pytest.mark.parametrize("to", ["int8", "int4"])
def test_weights_that_branches_share_are_stored_once(tmp_path, to):
    model = parse(BRANCHES.replace("SECOND", "a"), a=weights(0, 64, 32, depth=64))
    data = [{**feeds, "c": np.array(i % 2 == 0)} for i, feeds in enumerate(samples(8, 32, 64))]
    _, result = quantized(tmp_path, model, data, to=to)
    assert [array.itemsize for array in stored(result) if array.size >= 1024] == [1]
    assert worst_error(data, result, model) < 0.1


def test_layers_in_a_loop(tmp_path):
    text = """(float[n, 32] x) => (float[n, 32] y) { y = Loop(three, , x) <
        body = b(int64 i, bool c, float[n, 32] h) => (bool d, float[n, 32] t) {
            d = Identity(c) p = MatMul(h, w) t = Tanh(p) }> }"""
    model = parse(text, three=np.int64(3), w=weights(0, 32, 32, depth=32))
    _, result = quantized(tmp_path, model, samples(8, 32, 32))
    assert 0 < worst_error(samples(2, 5, 32, seed=0), result, model) < 0.05


def tied_model():
    text = """(int64[b, n] ids) => (float[b, n, 300] y) {
        table = Transpose(head) [lookup] e = Gather(table, ids)
        [body] h = MatMul(e, w) [last] y = MatMul(h, head) }"""
    return parse(text, opset=21, head=weights(0, 64, 300, depth=64), w=weights(1, 64, 64, depth=64))


def tokens(count, name="ids", vocabulary=300):
    return [{name: np.random.default_rng(i).integers(vocabulary, size=(1, 40))} for i in range(count)]


@pytest.mark.parametrize(("max_error", "precision"), [(0.3, None), (0.1, "int8")])
def test_a_tied_table_is_stored_once(tmp_path, max_error, precision):
    model = tied_model()
    report, result = quantized(tmp_path, model, tokens(16), to="int4", max_error=max_error)
    assert spared(report).get("lookup", [None])[0] == spared(report).get("last", [None])[0] == precision
    assert [array.itemsize for array in stored(result) if array.size >= 64 * 150] == [1]
    assert worst_error(tokens(2), result, model) < max_error


def test_a_decoder_needs_only_tokens_and_is_judged_by_its_probabilities(tmp_path):
    model, data = make_decoder("plain"), tokens(8, "input_ids", 20)
    report, result = quantized(tmp_path, model, data, to="int4")

    def roots(each, feeds):
        session = sardonyx.InferenceSession(each.SerializeToString())
        caches = {
            value.name: np.zeros([1, *(n if isinstance(n, int) else 0 for n in value.shape[1:])], np.float32)
            for value in session.get_inputs()
            if value.name.startswith("past")
        }
        odds = np.exp(
            session.run(
                ["logits"],
                {
                    **feeds,
                    **caches,
                    "attention_mask": np.ones((1, 40), np.int64),
                    "position_ids": np.arange(40)[None],
                },
            )[0]
        )
        return [np.sqrt(odds / odds.sum(axis=-1, keepdims=True))]

    assert report.worst_output == "logits"
    assert report.error == pytest.approx(error_on(data[6:], result, model, roots), rel=1e-3)


@pytest.mark.parametrize(("to", "bound"), [("int8", 0.03), ("int4", 0.12)])
def test_without_data(tmp_path, to, bound):
    text = """(float[n, 3, 8, 8] x) => (float[n, 32] y) {
        c = Conv(x, filters, bias) r = Relu(c) f = Flatten(r) y = Gemm<transB = 1>(f, w) }"""
    model = parse(
        text, filters=weights(0, 8, 3, 3, 3, depth=27), bias=normal(1, 8), w=weights(2, 32, 288, depth=288)
    )
    report, result = quantized(tmp_path, model, None, to=to)
    found = operators(result.graph)
    assert report.calibration_samples == 0 and "MatMulNBits" in found and "QuantizeLinear" not in found
    # No range is fixed, so inputs of any size do as well.
    assert worst_error(samples(4, 2, 3, 8, 8, gains=1000), result, model) < bound


def test_external_data_and_a_reader_that_reuses_its_array(tmp_path):
    data = samples(8, 16, 64)

    class Reader:
        array, rest = np.empty((16, 64), np.float32), iter(data * 1000)

        def get_next(self):
            self.array[:] = next(self.rest)["x"]
            return {"x": self.array}

    _, expected = quantized(tmp_path, two_products(), data)
    report, _ = quantized(tmp_path, two_products(), Reader(), max_samples=8, external_data=True)
    assert report.data_path == tmp_path / "out.onnx.data" and report.data_path.stat().st_size > 64 * 96
    assert np.array_equal(run_peer(tmp_path / "out.onnx", data[0])[0], run_peer(expected, data[0])[0])


def test_an_interruption_leaves_nothing(tmp_path, monkeypatch):
    class Interrupting(_progress.Stage):
        def __setattr__(self, name, value):
            if value == "Judging":
                raise KeyboardInterrupt
            super().__setattr__(name, value)

    monkeypatch.setattr(_progress, "Stage", Interrupting)
    with pytest.raises(KeyboardInterrupt):
        quantized(tmp_path, two_products(), samples(8, 16, 64))
    assert [path.name for path in tmp_path.iterdir()] == ["in.onnx"]


def with_value(value, index):
    data = samples(8, 4, 64)
    data[index]["x"][1, 2] = value
    return data


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "The data has no samples"),
        (samples(1, 4, 64), {}, "only one sample"),
        (with_value(np.nan, 7), {}, "The input 'x' has NaN in sample 7"),
        (with_value(np.inf, 7), {}, "The input 'x' has an infinity in sample 7"),
        (with_value(-np.inf, 1), {}, ": Sample 1 makes 'x' NaN or infinite"),
        (samples(4, 0, 64), {}, "No sample reaches a layer"),
        (samples(4, 4, 63), {}, "63"),
        ([{"z": normal(0, 4, 64)}] * 4, {}, "z"),
        ({"x": normal(0, 4, 64)}, {}, "should give a dict of feeds for each sample"),
        (None, {"to": "int3"}, "'int8' or 'int4', not 'int3'"),
        (None, {"max_error": float("nan")}, "must be positive"),
        (None, {"max_samples": 1}, "max_samples is 1"),
    ],
)
def test_bad_arguments(tmp_path, data, options, message):
    with pytest.raises((sardonyx.Error, ValueError, TypeError), match=message):
        quantized(tmp_path, two_products(), data, **options)
    assert not (tmp_path / "out.onnx").exists()


def test_models_that_cannot_be_quantised(tmp_path):
    _, result = quantized(tmp_path, two_products(), samples(4, 4, 64))
    with pytest.raises(sardonyx.InvalidArgument, match="already quantised: it has DynamicQuantizeLinear"):
        quantized(tmp_path, result, samples(4, 4, 64))
    with pytest.raises(sardonyx.InvalidArgument, match="nothing to quantise"):
        quantized(tmp_path, parse("(float[n, 64] x) => (float[n, 64] y) { y = Relu(x) }"), None)


def test_a_decoder_without_data(tmp_path):
    report, result = quantized(tmp_path, make_decoder("plain"), None, to="int4")
    assert report.worst_output == "logits" and 0 < report.error <= 0.3
    assert "MatMulNBits" in operators(result.graph)


@pytest.mark.parametrize(
    "write",
    [
        lambda source, output: quantizer.quantize(source, output, check_speed=False, max_error=9),
        quantize_dynamic,
        quant_pre_process,
    ],
)
def test_the_weights_of_the_original_are_never_overwritten(tmp_path, write):
    onnx.save(two_products(), tmp_path / "in.onnx", save_as_external_data=True, location="weights")
    before = (tmp_path / "weights").read_bytes()
    with pytest.raises(sardonyx.InvalidArgument, match="holds the weights of the original"):
        write(tmp_path / "in.onnx", tmp_path / "weights")
    assert (tmp_path / "weights").read_bytes() == before
