"""The ranges that calibrators find."""

import numpy as np
import onnx
import pytest
from quantizing import Reader, build, convolutions, images, rows

from models import normal, run
from sardonyx.quantization import CalibrationDataReader, CalibrationMethod, create_calibrator


def ranges(model, *batches, method="MinMax", **settings):
    calibrator = create_calibrator(model, calibrate_method=CalibrationMethod[method], extra_options=settings)
    for samples in batches:
        calibrator.collect_data(Reader(samples))
    return {
        name: [end.item() for end in data.range_value] for name, data in calibrator.compute_data().items()
    }


def range_of(*arrays, **settings):
    return ranges(
        build("(float[N] x) => (float[N] y)", "y = Neg(x)"), [{"x": x} for x in arrays], **settings
    )["x"]


def test_every_value_is_seen_whatever_is_fused():
    model, exposed = convolutions(), convolutions()
    names = [node.output[0] for node in model.graph.node]
    del exposed.graph.output[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    runs = [run(exposed, feeds) for feeds in images()]
    found = ranges(model, images()[:3], images()[3:])
    assert found.keys() == {"x", *names}
    for name, values in zip(names, zip(*runs, strict=True), strict=True):
        assert found[name] == pytest.approx([min(map(np.min, values)), max(map(np.max, values))], abs=1e-5)


def test_each_turn_of_a_loop_counts():
    body = """y = Loop<body = turn (int64 i, bool go, float[N, 32] v) => (bool on, float[N, 32] twice) {
                  on = Identity(go) twice = Add(v, v) }>(count, , x)"""
    model = build("(float[N, 32] x) => (float[N, 32] y)", body, count=np.int64(3))
    found = ranges(model, rows())
    assert (found["v"], found["twice"]) == ([4 * end for end in found["x"]], [8 * end for end in found["x"]])


@pytest.mark.parametrize("length", range(1, 20))
def test_extremes_of_any_length(length):
    x = normal(length, length)
    assert range_of(x, x[:0]) == [x.min(), x.max()]
    assert range_of(x, symmetric=True) == [-abs(x).max(), abs(x).max()]


def test_moving_average():
    model = build("(float[N] x) => (float[N] y)", "y = Neg(x)")
    first, second = [{"x": np.float32([-1, 2])}, {"x": np.float32([-3, 4])}], [{"x": np.float32([-6, 7])}]
    assert ranges(model, first, moving_average=True)["x"] == [-2, 3]
    assert ranges(model, first, second, moving_average=True, averaging_constant=0.25)["x"] == [-3, 4]


@pytest.mark.parametrize("unit", [1e-30, 1, 1e30])
def test_percentiles_while_the_range_grows(unit):
    parts = [
        np.zeros(5003, np.float32),
        *((normal(i, 20001) + 0.5) * np.float32(unit * 3**i) for i in range(5)),
    ]
    everything = np.concatenate(parts)
    tolerance = abs(everything).max() / 1000
    found = range_of(*parts, method="Percentile", percentile=98, symmetric=False)
    np.testing.assert_allclose(found, np.percentile(everything, [1, 99]), atol=tolerance)
    bound = np.percentile(abs(everything), 98)
    np.testing.assert_allclose(
        range_of(*parts, method="Percentile", percentile=98), [-bound, bound], atol=tolerance
    )
    assert range_of(*parts, method="Percentile", percentile=100) == [everything.min(), everything.max()]


def test_entropy_cuts_off_outliers_but_not_the_bulk():
    x = np.append(normal(0, 200_000), np.float32([60, -50]))
    least, greatest = range_of(x, method="Entropy", num_bins=2048)
    assert -12 < least < -3
    assert 3 < greatest < 12
    assert range_of(x, method="Entropy") == [-50, 60]


@pytest.mark.parametrize("method", ["MinMax", "Entropy", "Percentile"])
def test_zeros_and_nothing(method):
    assert range_of(np.zeros(7, np.float32), method=method) == [0, 0]
    assert range_of(np.zeros(0, np.float32), method=method) == [0, 0]


def test_nan_that_the_model_replaces_is_no_error():
    body = "r = Sqrt(x) bad = IsNaN(r) y = Where(bad, x, r)"
    found = ranges(build("(float[N, 32] x) => (float[N, 32] y)", body), rows(), method="Percentile")
    assert np.isnan(found["r"]).all()
    assert np.isfinite(found["y"]).all()


def test_readers():
    class Two(Reader, CalibrationDataReader):
        pass

    assert isinstance(Reader([]), CalibrationDataReader)
    assert len(list(Two(rows(2)))) == 2
    with pytest.raises(TypeError, match="get_next, which list lacks"):
        create_calibrator(convolutions()).collect_data(images())
    with pytest.raises(ValueError, match="call collect_data first"):
        create_calibrator(convolutions()).compute_data()
