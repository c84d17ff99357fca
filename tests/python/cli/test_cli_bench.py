import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import sardonyx
from cli_models import A, save_arithmetic, save_identity


def test_a_row_for_each_provider(cli):
    report = cli.json("bench", save_arithmetic(), "--runs", 3, "--threads", 2)
    assert [row["provider"] for row in report["providers"]] == sardonyx.get_available_providers()
    assert (report["inputs"], report["threads"]) == ({"a": [1, 2], "b": [1, 2]}, 2)
    assert cli("bench", "m.onnx").out.splitlines()[-1].startswith("CPUExecutionProvider")


def test_warm_up_is_left_out_of_the_figures(cli, monkeypatch):
    milliseconds = [700, 500, 300, 300, *range(21)]
    clock = itertools.chain.from_iterable((0, duration / 1e3) for duration in milliseconds)
    monkeypatch.setattr(
        "sardonyx.cli._shared.command.time", SimpleNamespace(perf_counter=lambda: next(clock))
    )
    flags = ["--warmup", 2, "--runs", 21, "--provider", "CPUExecutionProvider"]
    (row,) = cli.json("bench", save_arithmetic(), *flags)["providers"]
    assert [row[key] for key in ["load_ms", "first_run_ms", "median_ms", "p95_ms"]] == pytest.approx(
        [700, 500, 10, 19]
    )


def test_ways_to_set_shapes(cli):
    np.save("a.npy", np.tile(A, (4, 1)))
    for flags in [
        ["--dim", "rows=4"],
        ["--shape", "a=4x2", "--shape", "b=4,2"],
        ["a.npy", "--dim", "rows=4"],
    ]:
        assert cli.json("bench", save_arithmetic(), *flags)["inputs"] == {"a": [4, 2], "b": [4, 2]}


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int64, np.uint8, bool, object])
def test_inputs_are_made_for_each_type(cli, dtype):
    assert cli.json("bench", save_identity(dtype=dtype, shape=[]), "--runs", 1)["inputs"] == {"x": []}


def test_a_guessed_length_is_pointed_out(cli):
    outcome = cli("bench", save_identity(shape=["batch", "length"]), "--runs", 1)
    assert outcome.status == 0
    assert "sardonyx: warning: input 'x' is [batch, length], taken as [1, 1]" in outcome.err


def test_misspelt_names(cli):
    assert "--dim names 'row', and the choices are ['rows']" in cli.error(
        "bench", save_arithmetic(), "--dim", "row=2"
    )
    assert "--shape names 'c'" in cli.error("bench", "m.onnx", "--shape", "c=2")


def test_a_provider_that_fails_is_left_out(cli, monkeypatch):
    monkeypatch.setattr(sardonyx, "get_available_providers", lambda: ["Broken", "CPUExecutionProvider"])
    outcome = cli("bench", save_arithmetic(), "--runs", 1)
    assert (outcome.status, "Broken" in outcome.out) == (0, False)
    assert outcome.out.splitlines()[-1].startswith("CPUExecutionProvider")
    assert outcome.err.startswith("sardonyx: warning: Broken is left out: ")
