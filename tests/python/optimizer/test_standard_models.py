"""The standard's own test models hold every operator, type and kind of subgraph."""

import dataclasses

import onnx
import pytest

from sardonyx import _core, optimizer
from standard_cases import DATA, check_case, folder_case, known_misses, node_cases

PARTS = 4


def cases(part):
    folders = sorted(DATA.glob("pytorch-*/*")) + sorted(DATA.glob("simple/*"))
    every = [*node_cases(), *map(folder_case, folders)]
    return [case for case in every[part::PARTS] if case.name not in known_misses()]


def model_of(case):
    return onnx.load_from_string(case.model) if isinstance(case.model, bytes) else onnx.load(case.model)


@pytest.mark.parametrize("part", range(PARTS))
def test_simplified_models_give_the_expected_outputs(part):
    failures = {}
    for case in cases(part):
        try:
            model = optimizer.optimize(
                model_of(case), optimizer.get_simplification_passes(), True, infer_shapes=True
            )
            onnx.checker.check_model(model, full_check=True)
            check_case(dataclasses.replace(case, model=model.SerializeToString()))
        except Exception as error:
            failures[case.name] = str(error)
    assert failures == {}


@pytest.mark.parametrize("part", range(PARTS))
def test_the_checker_finds_no_fault(part, tmp_path):
    faults = {}
    for case in cases(part):
        onnx.save(model_of(case), tmp_path / "model.onnx")
        faults[case.name] = _core.check_model(tmp_path / "model.onnx")["faults"]
    assert faults
    assert {name: found for name, found in faults.items() if found} == {}
