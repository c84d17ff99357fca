"""The models of tuned_quantizer.py. Each is calibrated and tested on data from different sources."""

import importlib.resources
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from . import narrowing, samples
from .engines import Feeds, Run
from .language_model import SMOLLM2
from .precision_rows import MINILM, exported
from .rows import repeat
from .workloads import Decode, Workload

#: From the examples in Debian's package opencv-doc.
_PHOTOS = """aero1.jpg aloeL.jpg apple.jpg baboon.jpg basketball1.png board.jpg box_in_scene.png building.jpg
butterfly.jpg chicky_512.png ela_original.jpg fruits.jpg graf1.png home.jpg left.jpg leuvenA.jpg messi5.jpg
orange.jpg rubberwhale1.png smarties.png squirrel_cls.jpg starry_night.jpg stuff.jpg sudoku.png"""
_TEXT_LENGTH = 128


@dataclass(frozen=True)
class Case:
    name: str
    to: str
    original: Path
    calibration: Callable[[], list[Feeds]]
    #: Gives ONNX Runtime's file, which it may write to the path.
    peer: Callable[[Path], Path]
    #: A row for each test sample.
    answers: Callable[[Run], np.ndarray]
    #: From the answers and the float32 model's.
    accuracy: Callable[[np.ndarray, np.ndarray], str]
    make_workload: Callable[[Path], Workload] = repeat


def cosine(actual: np.ndarray, expected: np.ndarray) -> str:
    lengths = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
    return f"cosine {np.mean(np.sum(actual * expected, axis=1) / lengths):.4f}"


def logit_errors(actual: np.ndarray, expected: np.ndarray) -> str:
    error = np.sqrt(np.mean((actual - expected) ** 2))
    agreement = np.mean(actual.argmax(1) == expected.argmax(1))
    return f"{cosine(actual, expected)}, error {error:.3f}, {agreement:.0%}"


def perplexity(losses: np.ndarray, expected: np.ndarray) -> str:
    found = np.exp(losses.mean())
    return f"perplexity {found:.2f}, {found - np.exp(expected.mean()):+.2f}"


@cache
def _other_sentences() -> list[str]:
    """Prose from scikit-image's docstrings, in the order of its files."""
    files = sorted(Path(str(importlib.resources.files("skimage"))).glob("[a-z]*/*.py"))
    text = " ".join(" ".join(file.read_text().split()) for file in files)
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{40,200}\.", text)))


def _sentence_feeds(sentences: list[str]) -> Iterator[Feeds]:
    for sentence in sentences:
        ids = np.int64([samples.bert_tokens(sentence)])
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def _written(write: Callable[[Path], None], path: Path) -> Path:
    if not path.exists():
        write(path.with_suffix(".partial.onnx"))
        path.with_suffix(".partial.onnx").rename(path)
    return path


def minilm(folder: Path, _photos: Path) -> Case:
    def calibration() -> list[Feeds]:
        sentences = _other_sentences()
        return list(_sentence_feeds(sentences[:: len(sentences) // 128][:128]))

    def answers(run: Run) -> np.ndarray:
        return np.array([run(feeds)[0][0].mean(axis=0) for feeds in _sentence_feeds(samples.sentences(128))])

    original = MINILM.find(folder)
    peer = partial(_written, partial(narrowing.dynamic_int8, original))
    return Case("MiniLM", "int8", original, calibration, peer, answers, cosine)


def _classifier(name: str, original: Path, photos: Path, test_count: int, *, is_vit: bool) -> Case:
    def feeds_of(crops: list[np.ndarray]) -> list[Feeds]:
        if is_vit:
            mean, deviation = np.float32([samples.IMAGENET_MEAN, samples.IMAGENET_DEVIATION])[..., None, None]
            crops = [(crop * deviation + mean) * 2 - 1 for crop in crops]
        return [{"pixel_values": crop} for crop in crops]

    def calibration() -> list[Feeds]:
        random = np.random.default_rng(1)
        images = [Image.open(photos / name) for name in _PHOTOS.split()]
        return feeds_of([samples.random_crop(image, random) for image in images for _ in range(2)])

    def write_peer(path: Path) -> None:
        if is_vit:
            narrowing.dynamic_int8(original, path)
        else:
            narrowing.static_int8(original, path, "QDQ", calibration())

    def answers(run: Run) -> np.ndarray:
        return np.concatenate([run(feeds)[0] for feeds in feeds_of(samples.photos(test_count, seed=0))])

    return Case(name, "int8", original, calibration, partial(_written, write_peer), answers, logit_errors)


def resnet50(folder: Path, photos: Path) -> Case:
    original = exported("resnet50-torchscript", "--pretrained ", folder)
    return _classifier("ResNet-50", original, photos, 96, is_vit=False)


def vit(folder: Path, photos: Path) -> Case:
    original = exported("vit_base-torchscript", "--pretrained ", folder)
    return _classifier("ViT-B/16", original, photos, 32, is_vit=True)


def _texts(sentences: list[str], count: int) -> np.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json")).compile()
    return np.int64(tokenizer.encode(" ".join(sentences)).ids[: count * _TEXT_LENGTH]).reshape(count, 1, -1)


def _genai_feeds(path: Path, tokens: np.ndarray, past: int) -> Feeds:
    decoder = json.loads(path.with_name("genai_config.json").read_bytes())["model"]["decoder"]
    cache = np.zeros((1, decoder["num_key_value_heads"], past, decoder["head_size"]), np.float32)
    layers = range(decoder["num_hidden_layers"])
    caches = {f"past_key_values.{layer}.{part}": cache for layer in layers for part in ("key", "value")}
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), **caches}


def _decoding(path: Path) -> Workload:
    return Decode(_genai_feeds(path, np.arange(Decode.longest)[None], past=Decode.longest))


def smollm2(folder: Path, _photos: Path) -> Case:
    original = folder / "smollm2-fp32" / "model.onnx"

    def answers(run: Run) -> np.ndarray:
        """The negative logarithm of each next token's probability."""
        losses = []
        for text in _texts(samples.sentences(256), 16):
            logits = run(_genai_feeds(original, text, past=0))[0][0, :-1]
            logits = logits - logits.max(axis=1, keepdims=True)
            losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), text[0, 1:]])
        return np.concatenate(losses)

    return Case(
        "SmolLM2",
        "int4",
        original,
        lambda: [{"input_ids": text} for text in _texts(_other_sentences(), 48)],
        lambda _: folder / "smollm2-int4" / "model.onnx",
        answers,
        perplexity,
        _decoding,
    )


CASES = {case.__name__: case for case in (minilm, resnet50, vit, smollm2)}
