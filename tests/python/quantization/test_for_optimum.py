"""What optimum's quantiser needs of onnxruntime.transformers, and the program that prepares a model."""

import onnx
import pytest
from quantizing import operators, transformer

from interpreter import python
from sardonyx.compat._fusion_options import FusionOptions
from sardonyx.compat._onnx_model import OnnxModel


def test_paths_of_parents():
    model = OnnxModel(transformer())
    [softmax] = model.get_nodes_by_op_type("Softmax")
    for inputs in ([0, 1, 0], [None, None, None], None):
        path = model.match_parent_path(softmax, ["MatMul", "Transpose", "MatMul"], inputs)
        assert [node.name for node in path] == ["scores", "turn", "key"]
    assert model.match_parent_path(softmax, ["MatMul", "Transpose"], [0, 0]) is None
    assert model.match_parent_path(softmax, ["MatMul"], [1]) is None


def test_fusion_options_say_what_they_need():
    with pytest.raises(NotImplementedError, match="optimizer of transformers"):
        FusionOptions("bert")


def test_preparing_as_a_program(tmp_path):
    model = transformer()
    model.graph.node.append(onnx.helper.make_node("Neg", ["y"], ["unused"]))
    onnx.save(model, tmp_path / "in.onnx")
    program = ["-m", "sardonyx.compat", "-m", "onnxruntime.quantization.preprocess"]
    arguments = ["--input", "in.onnx", "--output", "out.onnx", "--skip_optimization", "False"]
    result = python(*program, *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert operators(onnx.load(tmp_path / "out.onnx")) == operators(transformer())
