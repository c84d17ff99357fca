"""The rows of low_precision.py: a float32 model, its narrower form, and the task that both are given."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper

from . import language_model, narrowing, samples
from .engines import SUBJECT, Run
from .rows import decode, repeat
from .workloads import Workload


@dataclass(frozen=True)
class Task:
    """Both functions are given the file that is run, whose inputs may have narrower types."""

    answers: Callable[[Run, Path], np.ndarray]
    """A row for each sample, to be compared with the float32 model's."""
    has_classes: bool
    make_workload: Callable[[Path], Workload] = repeat


def classify(run: Run, path: Path) -> np.ndarray:
    image = onnx.load(path).graph.input[0]
    dtype = helper.tensor_dtype_to_np_dtype(image.type.tensor_type.elem_type)
    return np.concatenate([run({image.name: photo.astype(dtype)})[0] for photo in samples.photos(96, seed=0)])


def embed(run: Run, _path: Path) -> np.ndarray:
    """A sentence's embedding is the mean of its tokens'."""
    rows = []
    for sentence in samples.sentences(64):
        ids = np.int64([samples.bert_tokens(sentence)])
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        rows.append(run(feeds)[0][0].astype(np.float32).mean(axis=0))
    return np.array(rows)


PHOTOS = Task(classify, has_classes=True)
SENTENCES = Task(embed, has_classes=False)
DECODING = Task(
    partial(language_model.predict_tokens, prompt_length=1), has_classes=True, make_workload=decode
)
PROMPTS = Task(
    partial(language_model.predict_tokens, prompt_length=128),
    has_classes=True,
    make_workload=language_model.prompt,
)


@dataclass(frozen=True)
class Source:
    find: Callable[[Path], Path]
    """From the folder of models to the float32 file."""
    task: Task


def exported(name: str, options: str, folder: Path) -> Path:
    path = folder / f"{name}.onnx"
    if not path.exists():
        raise FileNotFoundError(f"there is no {path}: run export_models.py {folder} {options}--only {name}")
    return path


RESNET_50 = Source(partial(exported, "resnet50-torchscript", "--pretrained "), PHOTOS)
BERT_BASE = Source(partial(exported, "bert_base-torchscript", "--pretrained "), SENTENCES)
MOBILENET_V2 = Source(partial(exported, "mobilenet_v2", ""), PHOTOS)
MINILM = Source(lambda _: Path(hf_hub_download(samples.MINILM, "onnx/model.onnx")), SENTENCES)


@dataclass(frozen=True)
class Row:
    name: str
    source: Source
    narrow: Callable[[Path, Path], None] | None
    """Writes the file that is run. Without it, both runtimes get the float32 one."""
    engine: str = SUBJECT


_QDQ = partial(narrowing.static_int8, form="QDQ")
_CONV_INTEGER = partial(narrowing.dynamic_int8, weights="QUInt8")
_INT4 = partial(language_model.int4, accuracy_level=0)
_INT4_LEVEL_4 = partial(language_model.int4, accuracy_level=4)

ROWS = [
    Row("resnet50 int8 qdq", RESNET_50, _QDQ),
    Row("resnet50 int8 qoperator", RESNET_50, partial(narrowing.static_int8, form="QOperator")),
    Row("resnet50 int8 convinteger", RESNET_50, _CONV_INTEGER),
    Row("mobilenet_v2 int8 qdq", MOBILENET_V2, _QDQ),
    Row("mobilenet_v2 int8 convinteger", MOBILENET_V2, _CONV_INTEGER),
    Row("minilm int8 dynamic", MINILM, narrowing.dynamic_int8),
    Row("smollm2 int4 decoding", Source(language_model.smollm2, DECODING), _INT4),
    Row("smollm2 int4 decoding level 4", Source(language_model.smollm2, DECODING), _INT4_LEVEL_4),
    Row("smollm2 int4 prompt", Source(language_model.smollm2, PROMPTS), _INT4),
    Row("smollm2 int4 prompt level 4", Source(language_model.smollm2, PROMPTS), _INT4_LEVEL_4),
    Row("bert_base precision bf16", BERT_BASE, None, engine="sardonyx bf16"),
    Row("resnet50 precision bf16", RESNET_50, None, engine="sardonyx bf16"),
    Row("resnet50 fp16 file", RESNET_50, partial(narrowing.all_in, TensorProto.FLOAT16)),
    Row("minilm fp16 file", MINILM, narrowing.mixed_float16),
    Row("bert_base bf16 file", BERT_BASE, partial(narrowing.all_in, TensorProto.BFLOAT16)),
]
