"""Fourier transforms, windows and mel filters."""

import numpy as np
import pytest
from onnx import TensorProto

from models import assert_at_every_level, assert_same, node_model, normal, run, run_node
from peer import run_peer
from text_models import parse


def as_complex(x):
    return x[..., 0] + 1j * x[..., 1] if x.shape[-1] == 2 else x[..., 0]


def as_parts(x):
    return np.stack([x.real, x.imag], -1)


@pytest.mark.parametrize("length", [*range(1, 20), 64, 77, 128, 400, 2 * 1009, 100_003])
def test_dft_of_any_length(length):
    x = normal(length, 2, length, 2, dtype=np.float64)
    assert_same(run_node("DFT", [x]), [as_parts(np.fft.fft(as_complex(x)))], 1e-10, 1e-10)


@pytest.mark.parametrize("length", [*range(1, 20), 22, 26, 34, 400, 512, 2 * 1009, 6000])
def test_dft_of_a_real_signal(length):
    x = normal(length, 2, length, 1, dtype=np.float64)
    assert_same(run_node("DFT", [x]), [as_parts(np.fft.fft(x[..., 0]))], 1e-12, 1e-12)
    assert_same(run_node("DFT", [x], onesided=1), [as_parts(np.fft.rfft(x[..., 0]))], 1e-12, 1e-12)


@pytest.mark.parametrize("length", [None, 1, 4, 5, 17])
@pytest.mark.parametrize("axis", [0, 1, -2])
@pytest.mark.parametrize(
    ("inverse", "onesided", "parts", "transform"),
    [(0, 0, 1, np.fft.fft), (1, 0, 2, np.fft.ifft), (0, 1, 1, np.fft.rfft), (1, 1, 2, np.fft.irfft)],
)
def test_dft_cuts_and_pads_along_any_axis(length, axis, inverse, onesided, parts, transform):
    x = normal(0, 3, 6, 5, parts)
    result = transform(as_complex(x), length, axis % 4)
    expected = [np.float32(result[..., None] if inverse and onesided else as_parts(result))]
    flags = {"inverse": inverse, "onesided": onesided, "dynamic": True}
    assert_same(run_node("DFT", [x, length], opset=17, axis=axis, **flags), expected)
    assert_same(run_node("DFT", [x, length, axis], **flags), expected)


def test_dft_of_empty_signals():
    assert run_node("DFT", [normal(0, 2, 0, 1)])[0].shape == (2, 0, 2)
    assert_same(run_node("DFT", [normal(0, 2, 0, 1), 3]), [np.zeros((2, 3, 2), np.float32)])


@pytest.mark.parametrize("shape", [(2, 50), (2, 50, 1), (2, 50, 2)])
@pytest.mark.parametrize("onesided", [0, 1])
def test_stft(shape, onesided):
    x, window = normal(0, *shape), normal(1, 17)
    signal = as_complex(x) if x.ndim == 3 else x
    frames = np.lib.stride_tricks.sliding_window_view(signal, 17, 1)[:, ::7]
    for inputs, weights in [([window], window), ([None, 17], 1), ([window, 17], window)]:
        expected = as_parts(np.fft.fft(frames * weights))[:, :, : 9 if onesided else 17]
        model, feeds = node_model("STFT", [x, 7, *inputs], onesided=onesided, dynamic=True)
        assert_same(run(model, feeds, threads=2), [np.float32(expected)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("DFT", [normal(0, 1, 4, 3)], "last axis must have length 1"),
        ("DFT", [normal(0, 1, 4, 2), 0], "dft_length must be positive"),
        ("DFT", [normal(0, 1, 4, 2), None, -1], "cannot be transformed"),
        ("STFT", [normal(0, 1, 4, 1), 0, None, 2], "frame_step must be positive"),
        ("STFT", [normal(0, 1, 4, 1), 1, None, 5], "fewer than a frame's 5"),
        ("STFT", [normal(0, 1, 4, 1), 1, normal(0, 3), 2], "window has length 3"),
        ("HannWindow", [-1], r"shape \[-1\]"),
        ("MelWeightMatrix", [8, 16, 8000, 0.0, 9000.0], "not within the spectrum"),
        ("MelWeightMatrix", [8, 16, 0, 0.0, 4000.0], "not within the spectrum"),
    ],
)
def test_bad_arguments(op_type, inputs, message):
    with pytest.raises(Exception, match=message):
        run_node(op_type, inputs)


@pytest.mark.parametrize("size", [0, 1, 2, 9])
@pytest.mark.parametrize(
    ("op_type", "window"),
    [("HannWindow", np.hanning), ("HammingWindow", np.hamming), ("BlackmanWindow", np.blackman)],
)
def test_windows(op_type, window, size):
    assert_same(run_node(op_type, [size], periodic=0, output_datatype=TensorProto.DOUBLE), [window(size)])
    assert_same(run_node(op_type, [np.int32(size)]), [np.float32(window(size + 1)[:-1])])


def test_hamming_window_had_other_coefficients():
    assert_at_every_level(*node_model("HammingWindow", [10], opset=17))


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (8, 17), (40, 16)])
def test_mel_weight_matrix(bands, length):
    assert_at_every_level(*node_model("MelWeightMatrix", [bands, length, 16000, 20.0, 8000.0]))


def exported_phase(transform, length):
    """PyTorch's formula for atan2, which gives -pi where the imaginary part is zero."""
    return parse(
        f"""(float[B,{length},1] x) => (float[B,K] phase)
        <int64 n = {{{length}}}, int64 first = {{0}}, int64 second = {{1}}, int64[3] parts = {{0, -1, 2}},
         float zero = {{0}}, float pi = {{3.14159274}}> {{
            spectrum = {transform} bins = Reshape(spectrum, parts)
            re = Gather<axis=2>(bins, first) im = Gather<axis=2>(bins, second)
            slope = Div(im, re) angle = Atan(slope) above = Add(angle, pi) below = Sub(angle, pi)
            is_above = Greater(im, zero) is_left = Less(re, zero)
            left = Where(is_above, above, below) phase = Where(is_left, left, angle) }}"""
    )


@pytest.mark.parametrize("transform", ["STFT(x, n, , n)", "DFT<onesided=1>(x)"])
@pytest.mark.parametrize("length", [6, 15, 16, 20, 34, 400])
def test_the_exported_phase_of_a_negative_real_bin(transform, length):
    model, x = exported_phase(transform, length), normal(length, 8, length, 1) - 2
    expected = np.float32(np.angle(np.fft.rfft(np.float64(x[..., 0]))))
    if length == 16:
        expected[:, 0] = -np.pi
    assert_at_every_level(model, {"x": x}, [expected], atol=1e-4)
    assert_same([run_peer(model, {"x": x})[0][:, 0]], [expected[:, 0]], atol=1e-3)
