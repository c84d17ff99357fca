"""Loading models on the CUDA provider, and watching the emulator that stands in for a GPU."""

import contextlib
import ctypes

import sardonyx
from models import Level

CUDA = "CUDAExecutionProvider"


def load_on_gpu(model, level=Level.ORT_ENABLE_ALL, **options):
    settings = sardonyx.SessionOptions(intra_op_num_threads=1, graph_optimization_level=level)
    return sardonyx.InferenceSession(model, settings, [(CUDA, options)], enable_fallback=False)


def step_types(session, feeds):
    """The operators that the host runs; "Region" stands for work on the device."""
    return [step["op_type"] for step in session._profile_steps(feeds)]


class Emulator(contextlib.ExitStack):
    """The counters and switches of tests/emulator/backend.cc."""

    def __init__(self, path):
        super().__init__()
        self._address_of = ctypes.CDLL(str(path)).sardonyx_emulator_word
        self._address_of.restype = ctypes.c_void_p

    def _word(self, name):
        return ctypes.c_int64.from_address(self._address_of(name.encode()))

    def set(self, name, value):
        """Lasts until the end of the test."""
        word = self._word(name)
        self.callback(setattr, word, "value", word.value)
        word.value = value

    def count(self, action, *names):
        """How much these counters grow during a call."""
        before = [self._word(name).value for name in names]
        action()
        return {name: self._word(name).value - start for name, start in zip(names, before, strict=True)}
