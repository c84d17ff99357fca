"""The cases of benchmarks/operators.py stay runnable, and its comparison can fail."""

from collections import Counter

import numpy as np
import pytest

from operator_cases import CASES, FAMILIES, operators_without_a_case, others
from operator_cases.timing import Result, disagreement, load
from operators import report


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_every_case_runs_on_small_shapes(family):
    for case in family.cases():
        assert len(load("sardonyx", *case.build(small=True), threads=1)()) == case.outputs, case.name


def test_no_two_cases_have_one_name():
    assert [name for name, count in Counter(case.name for case in CASES).items() if count > 1] == []


def test_operators_in_subgraphs_and_other_domains_count():
    missing = operators_without_a_case(others.cases())
    assert {"Conv", "ai.onnx.preview.training.Adam"} <= set(missing)
    assert {"SequenceInsert", "ai.onnx.ml.Scaler"}.isdisjoint(missing)


def test_answers_are_compared():
    x = np.float32([100, 1, np.nan])
    assert not disagreement(x + np.float32(0.05), x, None)
    assert "2 of 3" in disagreement(x + 1, x, None)
    assert "1 of 3" in disagreement(np.nan_to_num(x), x, None)
    assert "1 of 2" in disagreement(np.array([10**6, 2]), np.array([10**6, 1]), None)
    assert "float64[3] is not float32[3]" in disagreement(np.float64(x), x, None)


def test_the_worst_ratio_comes_first():
    lines = report([Result("fast", 1, 8), Result("slow", 2, 1), Result("bad", error="wrong")]).splitlines()
    assert [line.split()[-1] for line in lines[1:4]] == ["slow", "fast", "wrong"]
    assert lines[-1] == "Geometric mean of 2 cases: 2.00. Under 0.95: 1."
