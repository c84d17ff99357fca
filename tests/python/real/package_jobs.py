"""The main job of each package that is built on ONNX Runtime. It prints its results as JSON.

usage: package_jobs.py JOB FILES...
"""

import json
import sys
import warnings

import numpy as np
import onnxruntime


def magika(*files):
    from magika import Magika

    results = Magika().identify_paths(list(files))
    return [str(result.output.label) for result in results], [result.score for result in results]


def rapidocr(page):
    from rapidocr import RapidOCR

    result = RapidOCR()(page)
    return [result.txts, result.boxes.round().tolist()], result.scores


def piper(voice):
    from piper import PiperVoice, SynthesisConfig

    without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (chunk,) = PiperVoice.load(voice).synthesize("The ferry left at dawn.", without_noise)
    return chunk.phonemes, chunk.audio_float_array


def faster_whisper(sound):
    from faster_whisper import vad

    samples = np.load(sound)
    samples = samples[: len(samples) // 512 * 512]
    return vad.get_speech_timestamps(samples), vad.get_vad_model()(samples)


TEXTS = ["How do I make bread?", "Cats sleep for most of the day, and hunt at dusk."]


def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model("local/model", PoolingType.MEAN, True, ModelSource(hf="local/model"), 384)
    vectors = np.array(list(TextEmbedding("local/model", specific_model_path=folder).embed(TEXTS)))
    return vectors.shape, vectors


def optimum(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(folder, subfolder="onnx", file_name="model.onnx")
    tokens = AutoTokenizer.from_pretrained(folder)(TEXTS, padding=True, return_tensors="pt")
    states = model(**tokens).last_hidden_state.numpy()
    return states.shape, states


if __name__ == "__main__":
    warnings.filterwarnings("error", "Sardonyx")
    onnxruntime.disable_telemetry_events()
    exact, numbers = globals()[sys.argv[1]](*sys.argv[2:])
    runtime = onnxruntime.InferenceSession.__module__.partition(".")[0]
    print(json.dumps({"runtime": runtime, "exact": exact, "numbers": np.ravel(numbers).tolist()}))
