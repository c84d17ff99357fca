"""Generation by optimum's own classes, as a worker runs it."""

import time
from importlib import import_module
from pathlib import Path

import numpy as np

from .worker import serve

PROMPT = (
    "translate English to German: The committee met on Tuesday to discuss the budget for next year, "
    "and agreed to spend more on schools, roads and the library by the river."
)


class Seq2SeqBench:
    def start(self, engine: str, folder: Path, threads: int) -> None:
        if engine == "sardonyx":
            import_module("sardonyx.compat").install()
        runtime = import_module("onnxruntime")
        runtime.disable_telemetry_events()
        torch, transformers = import_module("torch"), import_module("transformers")
        optimum = import_module("optimum.onnxruntime")
        # PyTorch only picks the tokens, and more threads of its own would spin beside the runtime's.
        torch.set_num_threads(1)
        transformers.logging.set_verbosity_error()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        if transformers.AutoConfig.from_pretrained(folder).model_type == "whisper":
            self.model = optimum.ORTModelForSpeechSeq2Seq.from_pretrained(folder, session_options=options)
            sound = np.random.default_rng(0).standard_normal(30 * 16000) / 10
            extract = transformers.AutoFeatureExtractor.from_pretrained(folder)
            self.inputs = dict(extract(sound, sampling_rate=16000, return_tensors="pt"))
        else:
            self.model = optimum.ORTModelForSeq2SeqLM.from_pretrained(folder, session_options=options)
            self.inputs = transformers.AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")

    def generate(self, count: int) -> tuple[float, list[int]]:
        """The seconds, and the tokens."""
        begin = time.perf_counter()
        tokens = self.model.generate(**self.inputs, min_new_tokens=count, max_new_tokens=count)
        return time.perf_counter() - begin, tokens[0].tolist()


if __name__ == "__main__":
    serve(Seq2SeqBench())
