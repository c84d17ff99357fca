import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper
from PIL import Image

import sardonyx
from models import assert_at_every_level, assert_same, load, make_model, node_model, run_node

PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)


def encoded(pixels=PIXELS, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return np.frombuffer(file.getvalue(), np.uint8)


@pytest.mark.parametrize(("pixel_format", "expected"), [("RGB", PIXELS), ("BGR", PIXELS[..., ::-1])])
def test_channels_come_in_the_order_asked_for(pixel_format, expected):
    assert_same(run_node("ImageDecoder", [encoded()], pixel_format=pixel_format), [expected])


def test_a_grey_file_fills_all_three_channels():
    grey = PIXELS[..., 0]
    assert_same(run_node("ImageDecoder", [encoded(grey)]), [np.stack([grey] * 3, axis=-1)])


@pytest.mark.parametrize(("pixel_format", "channels"), [("RGB", 3), ("BGR", 3), ("Grayscale", 1)])
@pytest.mark.parametrize(
    "file", [encoded()[:0], encoded()[:60], encoded(kind="GIF")], ids=["empty", "cut", "gif"]
)
def test_what_cannot_be_decoded_is_an_empty_image(file, pixel_format, channels):
    assert_same(
        run_node("ImageDecoder", [file], pixel_format=pixel_format), [np.zeros((0, 0, channels), np.uint8)]
    )


def test_a_constant_file_is_decoded_while_loading():
    model = make_model([helper.make_node("ImageDecoder", ["file"], ["y"])], {}, ["y"], {"file": encoded()})
    assert_at_every_level(model, {}, [PIXELS])


def test_concurrent_runs_decode():
    model, feeds = node_model("ImageDecoder", [encoded()])
    session = load(model)
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda _: session.run(None, feeds)[0], range(16))), [PIXELS] * 16)


def test_a_refusal_by_pillow_names_the_node(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    with pytest.raises(sardonyx.RuntimeException, match=r"ImageDecoder node.*exceeds limit"):
        run_node("ImageDecoder", [encoded()])
