from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import sardonyx
from models import normal
from text_models import parse

ROWS = normal(0, 40, 64)


@pytest.fixture
def quantize(cli):
    """The arguments that all calls share."""
    text = "(float[n, 64] x) => (float[n, 32] y) <w: 64x32> { [dense] y = MatMul(x, w) }"
    onnx.save(parse(text), "m.onnx")
    return "quantize", "m.onnx", "q.onnx", "--any-speed"


def test_every_form_of_tensors_gives_the_same_file(cli, quantize):
    np.save("rows.npy", ROWS)
    np.savez("named.npz", x=ROWS, other=ROWS[:3])
    np.savez("labelled.npz", features=ROWS.astype(np.float64), labels=np.arange(40))
    Path("files").mkdir()
    for index, row in enumerate(ROWS):
        np.savez(f"files/{index:02}.npz", x=row[None])
        Path(f"sets/set_{index:02}").mkdir(parents=True)
        sardonyx.save_tensor(f"sets/set_{index:02}/input_0.pb", row[None])
    files = set()
    for data in ["rows.npy", "named.npz", "labelled.npz", "files", "sets"]:
        report = cli.json(*quantize, "--data", data, "--max-samples", 20)
        assert (report["calibration_samples"], report["held_out_samples"], report["passed"]) == (15, 5, True)
        files.add(Path("q.onnx").read_bytes())
    assert len(files) == 1


def test_images_at_any_depth_and_a_fixed_batch(cli):
    text = "(float[2, 3, 8, 8] x) => (float[2, 4, 6, 6] y) <w: 4x3x3x3> { y = Conv(x, w) }"
    onnx.save(parse(text), "m.onnx")
    Path("photos/cats").mkdir(parents=True)
    for index in range(16):
        pixels = np.random.default_rng(index).integers(256, size=(9, 9, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(f"photos/{'cats/' * (index % 2)}{index}.png")
    Path("photos/0.png").write_bytes(b"no image")
    outcome = cli("quantize", "m.onnx", "q.onnx", "--data", "photos", "--any-speed")
    assert outcome.status == 0 and "Calibrated on 6 samples, and judged on 2 more." in outcome.out
    assert "0.png is left out" in outcome.err


def test_the_report(cli, quantize):
    lines = cli(*quantize, "--to", "int4", "--max-error", 0.02).out.splitlines()
    assert lines[0].split() == ["float32", "int4"]
    assert lines[2].endswith("in y, where the bound is 0.02")
    assert lines[4] == "Layers left in higher precision: 1 of 1"
    assert lines[6].split()[:2] == ["dense", "int8"] and lines[6].endswith("to meet the bound")
    assert lines[-2].startswith("Judged on made-up inputs") and lines[-1] == "Wrote q.onnx"


def test_a_missed_bound_is_a_mismatch(cli, quantize):
    outcome = cli(*quantize, "--max-error", 1e-6)
    assert outcome.status == 1 and "above the bound of 1e-06, so nothing was written" in outcome.out
    assert not Path("q.onnx").exists()


def test_errors(cli, quantize):
    np.savez("two.npz", a=ROWS, b=ROWS)
    np.save("nan.npy", np.where(ROWS > 3, np.nan, ROWS))
    Path("empty").mkdir()
    assert "none: no such file or folder" in cli.error(*quantize, "--data", "none")
    assert "with --input-key" in cli.error(*quantize, "--data", "two.npz")
    assert "'x' has NaN" in cli.error(*quantize, "--data", "nan.npy")
    assert "has no images" in cli.error(*quantize, "--data", "empty")
    assert "no such folder" in cli.error("quantize", "m.onnx", "none/q.onnx")
    assert cli(*quantize, "--data", "two.npz", "--input-key", "b").status == 0
