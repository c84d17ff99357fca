"""Whole generations of each family of language models, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import sardonyx
from decoders import FAMILIES, FEATURES, VOCABULARY, WINDOW, make_decoder
from models import assert_same, load
from peer import load_peer

STEPS = 16
CAPACITY = 40


class Generation:
    def __init__(self, runtime, session, *, shares_buffers):
        self.runtime, self.session, self.shares_buffers = runtime, session, shares_buffers
        self.shapes = {value.name: value.shape for value in session.get_inputs()}
        self.random = np.random.default_rng(1)

    def empty_states(self, batch):
        lengths = {"batch": batch, "kv_cache_dim": FEATURES, "past_sliding": WINDOW}
        lengths["past"] = CAPACITY if self.shares_buffers else 0
        return {
            name: np.zeros([lengths.get(dim, dim) for dim in shape], np.float32)
            for name, shape in self.shapes.items()
            if name.startswith("past")
        }

    def step(self, mask, count, states):
        """The logits of those of the last `count` tokens that are not padding, and the new states."""
        feeds = {
            "input_ids": self.random.integers(VOCABULARY, size=(len(mask), count)),
            "attention_mask": mask,
        }
        if shape := self.shapes.get("position_ids"):
            places = mask.cumsum(1)[:, -count:] - 1
            feeds["position_ids"] = places + np.arange(3)[:, None, None] if len(shape) == 3 else places
        binding = self.session.io_binding()
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("logits")
        values = {name: self.runtime.OrtValue.ortvalue_from_numpy(array) for name, array in states.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
            present = "present" + name[name.index(".") :]
            binding.bind_ortvalue_output(present, value) if self.shares_buffers else binding.bind_output(
                present
            )
        self.session.run_with_iobinding(binding)
        logits, *arrays = binding.copy_outputs_to_cpu()
        return logits[mask[:, -count:] == 1], dict(zip(states, arrays, strict=True))

    def prompts_one_by_one(self, lengths):
        runs = [self.step(np.ones((1, n), np.int64), n, self.empty_states(1)) for n in lengths]
        states = {}
        for name, longest in runs[np.argmax(lengths)][1].items():
            states[name] = np.zeros((len(lengths), *longest.shape[1:]), np.float32)
            for sample, (_, own) in enumerate(runs):
                states[name][sample, :, : own[name].shape[2]] = own[name][0]
        return np.concatenate([logits for logits, _ in runs]), states

    def logits(self, lengths):
        """Those of prompts that are padded on the right, and then of each step."""
        mask = np.int64(np.arange(max(lengths)) < np.array(lengths)[:, None])
        # ONNX Runtime refuses a padded prompt for a cache that slides.
        if any("past_sliding" in shape for shape in self.shapes.values()):
            logits, states = self.prompts_one_by_one(lengths)
        else:
            logits, states = self.step(mask, max(lengths), self.empty_states(len(lengths)))
        results = [logits]
        for _ in range(STEPS):
            mask = np.pad(mask, [(0, 0), (0, 1)], constant_values=1)
            logits, states = self.step(mask, 1, states)
            results.append(logits)
        return results


@pytest.mark.parametrize("lengths", [[3], [WINDOW + 5], [2, 7, 5], [WINDOW + 5, 4]], ids=str)
@pytest.mark.parametrize(
    ("family", "shares_buffers"),
    [
        (family, shares)
        for family in FAMILIES
        for shares in (False, True)
        if (family, shares) != ("plain", True)
    ],
)
def test_a_generation_agrees_with_the_peer(family, shares_buffers, lengths):
    model = make_decoder(family)
    expected = Generation(onnxruntime, load_peer(model), shares_buffers=shares_buffers).logits(lengths)
    assert np.std(expected[-1]) > 0.1
    actual = Generation(sardonyx, load(model, threads=2), shares_buffers=shares_buffers).logits(lengths)
    assert_same(actual, expected, rtol=1e-4, atol=1e-4)
