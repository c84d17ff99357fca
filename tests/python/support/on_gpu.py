"""Loading models on the CUDA provider, and watching the emulator that stands in for a GPU."""

import contextlib
import ctypes

import ml_dtypes
import numpy as np
import pytest

import sardonyx
from formulas import formula_model
from models import Level, assert_same, load

CUDA = "CUDAExecutionProvider"
TOLERANCES = {np.float32: 2e-5, np.float16: 4e-3, ml_dtypes.bfloat16: 3e-2}
every_float = pytest.mark.parametrize("dtype", TOLERANCES, ids=lambda dtype: dtype.__name__)


def load_on_gpu(model, level=Level.ORT_ENABLE_ALL, **options):
    settings = sardonyx.SessionOptions(intra_op_num_threads=1, graph_optimization_level=level)
    return sardonyx.InferenceSession(model, settings, [(CUDA, options)], enable_fallback=False)


def step_types(session, feeds):
    """The operators that the host runs; "Region" stands for work on the device."""
    return [step["op_type"] for step in session._profile_steps(feeds)]


def check(text, feeds, constants=None, dtype=np.float32, outputs=("y",), opset=24, **options):
    """Runs a formula wholly on the device in `dtype`, and on the host in float32 from the same numbers.

    Returns the host's results. `options` are the provider's.
    """

    def cast(values, target):
        arrays = {
            name: np.float32(value) if isinstance(value, float) else value for name, value in values.items()
        }
        return {
            name: np.asarray(value).astype(dtype).astype(target)
            if np.asarray(value).dtype == np.float32
            else value
            for name, value in arrays.items()
        }

    def model(target):
        return formula_model(text, cast(feeds, target), cast(constants or {}, target), outputs, opset=opset)

    session = load_on_gpu(model(dtype), **options)
    assert step_types(session, cast(feeds, dtype)) == ["Region"]
    expected = load(model(np.float32), Level.ORT_DISABLE_ALL).run(None, cast(feeds, np.float32))
    for got, wanted in zip(session.run(None, cast(feeds, dtype)), expected, strict=True):
        if wanted.dtype == np.float32:
            assert got.dtype == dtype
            got = got.astype(np.float32)
        scale = np.abs(wanted[np.isfinite(wanted)].astype(np.float64)).max(initial=0)
        assert_same(got, wanted, rtol=0, atol=TOLERANCES[dtype] * scale)
    return expected


class Emulator(contextlib.ExitStack):
    """The counters and switches of tests/emulator/words.h."""

    def __init__(self, path):
        super().__init__()
        self._library = ctypes.CDLL(str(path))
        self._address_of = self._library.sardonyx_emulator_word
        self._address_of.restype = self._library.sardonyx_emulator_stream.restype = ctypes.c_void_p
        self.user_stream = self._library.sardonyx_emulator_stream()

    def _word(self, name):
        return ctypes.c_int64.from_address(self._address_of(name.encode()))

    def copy_later(self, to, source, size):
        """Between these addresses, on `user_stream`."""
        addresses = map(ctypes.c_void_p, (to, source))
        self._library.sardonyx_emulator_copy_later(*addresses, ctypes.c_size_t(size))

    def get(self, name):
        return self._word(name).value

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
