"""The main jobs of packages that reach ONNX Runtime through its C API. Nothing here knows of Sardonyx.

As a script: JOB FOLDER [--repeats N]. It prints the results, the best time, and the libraries that were
loaded.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np

THREADS = 2
PHONEMES = "ðə fˈɛɹi lˈɛft æt dˈɔːn, ænd ðə ɡˈʌlz fˈɑːloʊd ɪt tə sˈiː."  # noqa: RUF001
TEXTS = ["How do I make bread?", "Cats sleep for most of the day, and hunt at dusk."]
NEW_TOKENS = 48


def sherpa(folder):
    import sherpa_onnx

    voice = sherpa_onnx.OfflineTtsVitsModelConfig(
        model=str(folder / "voice.onnx"), tokens=str(folder / "tokens.txt"), noise_scale=0, noise_scale_w=0
    )
    model = sherpa_onnx.OfflineTtsModelConfig(vits=voice, num_threads=THREADS)
    speaker = sherpa_onnx.OfflineTts(sherpa_onnx.OfflineTtsConfig(model=model))
    settings = sherpa_onnx.GenerationConfig()
    settings.phoneme_codepoints = [list(map(ord, PHONEMES))]
    settings.silence_scale = 1

    def speak():
        audio = speaker.generate("", settings)
        return [audio.sample_rate, len(audio.samples)], audio.samples

    return speak


def genai(folder):
    """Answers a question if the model has a tokenizer, and otherwise goes on from a few tokens."""
    import onnxruntime_genai

    model = onnxruntime_genai.Model(str(folder))
    prompt = [1, 5, 9, 3]
    if (folder / "tokenizer.json").exists():
        tokenizer = onnxruntime_genai.Tokenizer(model)
        messages = json.dumps([{"role": "user", "content": "Explain how bread is made."}])
        prompt = tokenizer.encode(tokenizer.apply_chat_template(messages, add_generation_prompt=True))

    def answer():
        generator = onnxruntime_genai.Generator(model, onnxruntime_genai.GeneratorParams(model))
        generator.append_tokens(prompt)
        logits = generator.get_logits()
        while not generator.is_done() and len(generator.get_sequence(0)) < len(prompt) + NEW_TOKENS:
            generator.generate_next_token()
        return generator.get_sequence(0).tolist(), logits

    return answer


def embed_anything(_):
    import embed_anything

    model = embed_anything.EmbeddingModel.from_pretrained_onnx(
        embed_anything.WhichModel.Bert, hf_model_id="Xenova/all-MiniLM-L6-v2", path_in_repo="onnx/model.onnx"
    )

    def embed():
        vectors = np.array([each.embedding for each in embed_anything.embed_query(TEXTS, model)])
        return vectors.shape, vectors

    return embed


def extensions(folder):
    """This one uses the Python interface, but its operators are written against the C API."""
    import onnxruntime
    import onnxruntime_extensions

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    session = onnxruntime.InferenceSession(folder / "tokenizer.onnx", options)

    def tokenize():
        tokens = np.concatenate([session.run(None, {"text": np.array([text])})[0] for text in TEXTS])
        return tokens.tolist(), tokens

    return tokenize


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("job")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    work, seconds = globals()[arguments.job](arguments.folder), []
    for _ in range(arguments.repeats):
        start = time.perf_counter()
        exact, numbers = work()
        seconds.append(time.perf_counter() - start)
    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    libraries = sorted(
        path for path in mapped if Path(path).name.startswith(("libonnxruntime.", "onnxruntime_pybind"))
    )
    report = {"libraries": libraries, "seconds": min(seconds), "exact": exact}
    print(json.dumps(report | {"numbers": np.ravel(numbers).tolist()}))
