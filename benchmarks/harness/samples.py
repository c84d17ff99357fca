"""Real photos and sentences, from packages that are installed anyway."""

import functools
import json
import re
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image
from skimage import data

MINILM = "Xenova/all-MiniLM-L6-v2"
IMAGENET_MEAN = [0.485, 0.456, 0.406]
IMAGENET_DEVIATION = [0.229, 0.224, 0.225]


@functools.cache
def photos(count: int, seed: int) -> list[np.ndarray]:
    """Random crops of scikit-image's photos, each as a normalised batch of one."""
    arrays = [data.astronaut(), data.chelsea(), data.coffee(), data.rocket(), data.stereo_motorcycle()[0]]
    arrays += [data.camera(), data.coins(), data.clock()]
    random = np.random.default_rng(seed)
    return [random_crop(Image.fromarray(arrays[index % len(arrays)]), random) for index in range(count)]


def random_crop(photo: Image.Image, random: np.random.Generator) -> np.ndarray:
    image = photo.convert("RGB")
    side = int(min(image.size) * random.uniform(0.5, 1))
    left, top = (int(random.integers(length - side + 1)) for length in image.size)
    pixels = np.array(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
    normalised = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None], np.float32)


def sentences(count: int) -> list[str]:
    """Prose from the Python language reference, spread over its topics."""
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    found = list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][a-z ,]{60,200}\.", text)))
    return found[:: max(len(found) // count, 1)][:count]


def bert_tokens(text: str) -> list[int]:
    """WordPiece for plain English, in the vocabulary that MiniLM shares with uncased BERT."""
    vocabulary = _bert_vocabulary()
    pieces = ["[CLS]"]
    for word in re.findall(r"\w+|\S", text.lower()):
        prefix, rest = "", word
        while rest:
            end = next(end for end in range(len(rest), 0, -1) if prefix + rest[:end] in vocabulary)
            pieces.append(prefix + rest[:end])
            prefix, rest = "##", rest[end:]
    return [vocabulary[piece] for piece in [*pieces, "[SEP]"]]


@functools.cache
def _bert_vocabulary() -> dict[str, int]:
    return json.loads(Path(hf_hub_download(MINILM, "tokenizer.json")).read_bytes())["model"]["vocab"]
