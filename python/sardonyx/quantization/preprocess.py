"""quant_pre_process as a program: python -m sardonyx.quantization.preprocess --input IN --output OUT."""

import argparse

from sardonyx.quantization.shape_inference import quant_pre_process

__all__ = ["quant_pre_process"]


def _truth(text: str) -> bool:
    return text.lower() not in ("", "0", "false")


def _main() -> None:
    parser = argparse.ArgumentParser(
        description="Prepares a model for quantisation.", argument_default=argparse.SUPPRESS
    )
    parser.add_argument("--input", dest="input_model", required=True)
    parser.add_argument("--output", dest="output_model_path", required=True)
    flags = "skip_optimization skip_onnx_shape skip_symbolic_shape auto_merge guess_output_rank"
    for name in f"{flags} save_as_external_data all_tensors_to_one_file".split():
        parser.add_argument(f"--{name}", nargs="?", const=True, type=_truth)
    for name in ("int_max", "verbose", "external_data_size_threshold"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--external_data_location")
    quant_pre_process(**vars(parser.parse_args()))


if __name__ == "__main__":
    _main()
