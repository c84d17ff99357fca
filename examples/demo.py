"""Fetches a pretrained ResNet-50 and classifies a photo with it."""

import argparse
import importlib.resources
import json
import shlex
import shutil
import sys
from pathlib import Path

import onnx
import safetensors.numpy
from huggingface_hub import hf_hub_download

import sardonyx.cli
from resnet_from_safetensors import assemble_resnet

ZOO_MODEL = "onnxmodelzoo/resnet50-v2-7"
CHECKPOINT = "microsoft/resnet-50"


def fetch_model(folder: Path) -> Path:
    """Puts model.onnx in the folder, and beside it a config.json with ImageNet's labels."""
    model, config = folder / "model.onnx", folder / "config.json"
    if model.exists() and config.exists():
        return model
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint_config = Path(hf_hub_download(CHECKPOINT, "config.json"))
    try:
        shutil.copyfile(hf_hub_download(ZOO_MODEL, "resnet50-v2-7.onnx"), model)
    except OSError:
        print(f"{ZOO_MODEL} is not available, so the model is built from {CHECKPOINT}.", file=sys.stderr)
        weights = safetensors.numpy.load_file(hf_hub_download(CHECKPOINT, "model.safetensors"))
        onnx.save(assemble_resnet(weights, json.loads(checkpoint_config.read_bytes())), model)
    # Last, so that an interrupted run leaves nothing that looks complete.
    shutil.copyfile(checkpoint_config, config)
    return model


def sample_photo() -> Path:
    """A cup of espresso, by Rachel Michetti (CC0), which comes with scikit-image."""
    return Path(str(importlib.resources.files("skimage") / "data" / "coffee.png"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=Path("models/demo"), help="where to keep the model")
    folder = parser.parse_args().folder
    model = fetch_model(folder)
    photo = shutil.copy(sample_photo(), folder)
    command = ["classify", str(model), str(photo)]
    print("$ sardonyx", shlex.join(command))
    return sardonyx.cli.main(command)


if __name__ == "__main__":
    sys.exit(main())
