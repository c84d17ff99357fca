"""Seeded mutants of small models are run or refused, and never end the process. `make fuzz` goes further."""

import collections
import os
import subprocess
from pathlib import Path

import onnx

from fuzz_seeds import Seeds
from random_graphs import generate
from standard_cases import node_cases

PROGRAM = Path(__file__).parents[3] / os.environ.get("SARDONYX_BUILD_DIR", "build") / "sardonyx_mutants"


def test_mutants(tmp_path):
    seeds = Seeds(tmp_path)
    for case in node_cases():
        if "_expanded" not in case.name:
            names = [value.name for value in onnx.ModelProto.FromString(case.model).graph.input]
            seeds.add(case.model, dict(zip(names, case.data_sets[0][0], strict=True)))
    for graph in map(generate, range(50)):
        seeds.add(graph.model().SerializeToString(), graph.sample()[0])

    files = sorted(path.name for path in tmp_path.iterdir())
    result = subprocess.run([PROGRAM, "8", *files], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    lines = result.stdout.splitlines()
    assert result.returncode == 0, f"in {tmp_path}, {lines[-1]}\n{result.stderr}"
    # Mutants that all ran, or were all refused, would prove little.
    outcomes = collections.Counter(line.split()[-1] for line in lines)
    assert min(outcomes["ran"], outcomes["refused"]) > len(files)
