"""The loops that generate text from a decoder of onnxruntime-genai's model builder, as a worker runs them."""

import json
import statistics
import time
from importlib import import_module
from pathlib import Path

import numpy as np

from .engines import ENGINES
from .worker import peak_resident_bytes, serve


class Loop:
    """Greedy decoding of one sequence."""

    def read(self, tokens: np.ndarray) -> int:
        """Appends tokens to the context, and returns the likeliest next one."""
        raise NotImplementedError

    def assume(self, length: int) -> None:
        """Makes a context that long, whose contents do not matter, as quickly as it can."""
        self.read(np.ones(length, np.int64))

    def rewind(self, length: int) -> None:
        raise NotImplementedError


class PlainLoop(Loop):
    """Feeds each run's outputs to the next, as optimum does."""

    def __init__(self, engine: str, folder: Path, threads: int, capacity: int):
        config = json.loads((folder / "genai_config.json").read_text())["model"]["decoder"]
        self.session = ENGINES[engine](folder / config["filename"]).session(threads)
        self.pasts = [value for value in self.session.get_inputs() if value.name.startswith("past")]
        self.presents = [value.name.replace("past_key_values", "present") for value in self.pasts]
        self.heads, self.features = config["num_key_value_heads"], config["head_size"]
        self.length = 0
        self.caches = self.make_caches(0)

    def make_caches(self, length: int) -> dict[str, np.ndarray]:
        dtypes = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(int8)": np.int8}
        shape = (1, self.heads, length, self.features)
        # Unlike zeros, ones get their pages at once, as the buffers of genai do.
        return {value.name: np.ones(shape, dtypes[value.type]) for value in self.pasts}

    def next_feeds(self, tokens: np.ndarray) -> dict[str, np.ndarray]:
        self.length += len(tokens)
        return {"input_ids": tokens[None], "attention_mask": np.ones((1, self.length), np.int64)}

    def read(self, tokens):
        logits, *caches = self.session.run(["logits", *self.presents], self.next_feeds(tokens) | self.caches)
        self.caches = dict(zip(self.caches, caches, strict=True))
        return logits[0, -1].argmax()

    def fill(self, length: int) -> None:
        rows = np.random.default_rng(0).standard_normal((self.heads, length, self.features), np.float32)
        for cache in self.caches.values():
            cache[0, :, :length] = rows
        self.length = length

    def assume(self, length):
        self.caches = self.make_caches(length)
        self.fill(length)

    def rewind(self, length):
        self.caches = {name: cache[:, :, :length].copy() for name, cache in self.caches.items()}
        self.length = length


class SharedLoop(PlainLoop):
    """Binds one buffer as both past and present, as onnxruntime-genai does."""

    def __init__(self, engine: str, folder: Path, threads: int, capacity: int):
        super().__init__(engine, folder, threads, capacity)
        self.caches = self.make_caches(capacity)
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        for (past, cache), present in zip(self.caches.items(), self.presents, strict=True):
            self.binding.bind_cpu_input(past, cache)
            self.binding.bind_output(present, "cpu", 0, cache.dtype.type, cache.shape, cache.ctypes.data)

    def read(self, tokens):
        feeds = self.next_feeds(tokens)
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return self.binding.get_outputs()[0].numpy()[0, -1].argmax()

    def assume(self, length):
        self.fill(length)

    def rewind(self, length):
        self.length = length


class GenaiLoop(Loop):
    def __init__(self, engine: str, folder: Path, threads: int, capacity: int):
        genai = import_module("onnxruntime_genai")
        genai.disable_telemetry_events()
        config = genai.Config(str(folder))
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
        self.model = genai.Model(config)
        parameters = genai.GeneratorParams(self.model)
        parameters.set_search_options(max_length=capacity)
        self.generator = genai.Generator(self.model, parameters)

    def read(self, tokens):
        self.generator.append_tokens(np.int32(tokens))
        return self.generator.get_logits()[0, -1].argmax()

    def rewind(self, length):
        self.generator.rewind_to(length)


LOOPS = {"shared": SharedLoop, "plain": PlainLoop, "genai": GenaiLoop}


class GenerationBench:
    def start(self, engine: str, loop: str, folder: Path, threads: int, capacity: int) -> None:
        self.loop = LOOPS[loop](engine, folder, threads, capacity)

    def prepare(self, context: int, reads_prompt: bool) -> None:
        """Makes the context, and generates a few tokens."""
        self.context = context
        self.prompt = np.arange(context) % 256
        self.loop.read(self.prompt) if reads_prompt else self.loop.assume(context)
        self.generate(16)

    def generate(self, count: int) -> list[float]:
        token, times = 1, []
        for _ in range(count):
            begin = time.perf_counter()
            token = self.loop.read(np.int64([token]))
            times.append(time.perf_counter() - begin)
        return times

    def time_steps(self, count: int) -> float:
        """The mean seconds of a step, as llama-bench gives it, after a few that are not timed."""
        self.loop.rewind(self.context)
        return statistics.mean(self.generate(3 + count)[3:])

    def time_prompt(self) -> float:
        """The seconds for each token."""
        self.loop.rewind(0)
        begin = time.perf_counter()
        self.loop.read(self.prompt)
        return (time.perf_counter() - begin) / self.context

    def peak_bytes(self) -> int:
        return peak_resident_bytes()


if __name__ == "__main__":
    serve(GenerationBench())
