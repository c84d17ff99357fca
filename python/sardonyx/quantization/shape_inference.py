"""Preparing a model for quantisation."""

from typing import Any

from sardonyx._rewriting import Options, complain, get_simplification_passes, rewrite
from sardonyx.quantization._models import FilePath, ModelInput, is_proto, save, to_proto

__all__ = ["quant_pre_process"]

_USUAL_THRESHOLD = 1024


def quant_pre_process(
    input_model: "ModelInput | None" = None,
    output_model_path: FilePath | None = None,
    skip_optimization: bool = False,
    skip_onnx_shape: bool = False,
    skip_symbolic_shape: bool = False,
    auto_merge: bool = False,
    int_max: int = 2**31 - 1,
    guess_output_rank: bool = False,
    verbose: int = 0,
    save_as_external_data: bool = False,
    all_tensors_to_one_file: bool = False,
    external_data_location: str | None = None,
    external_data_size_threshold: int = _USUAL_THRESHOLD,
    *,
    input_model_path: FilePath | None = None,
) -> None:
    """Simplifies a model, which folds BatchNormalization into the weights, and states its values' types.

    Inference neither guesses nor fails, so auto_merge, int_max, guess_output_rank and verbose do nothing.
    """
    model: Any = input_model_path if input_model is None else input_model
    if model is None or output_model_path is None:
        raise TypeError("quant_pre_process needs an input_model and an output_model_path.")
    # Merged weights would have to share one scale.
    passes = [] if skip_optimization else [name for name in get_simplification_passes() if name != "fuse_qkv"]
    options = Options(passes=passes, infer_shapes=not (skip_onnx_shape and skip_symbolic_shape))
    result = rewrite(model.SerializeToString() if is_proto(model) else model, options)
    complain(result.report(), options)
    if not save_as_external_data or (
        not external_data_location and external_data_size_threshold == _USUAL_THRESHOLD
    ):
        save(result, output_model_path, save_as_external_data)
        return
    import onnx

    onnx.save(
        to_proto(result),
        output_model_path,
        save_as_external_data=True,
        all_tensors_to_one_file=all_tensors_to_one_file,
        location=external_data_location,
        size_threshold=external_data_size_threshold,
    )
