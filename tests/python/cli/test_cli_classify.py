import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

from cli_models import save_arithmetic, save_model

COLOURS = ["red", "green", "blue"]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum()


def save_classifier(
    path="m.onnx", shape=(1, 3, 8, 8), axes=(2, 3), dtype=TensorProto.FLOAT, classes=3, last="Identity"
):
    """Its last three scores are the means of the channels, and the others are zero."""
    nodes = [
        helper.make_node("Cast", ["x"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("ReduceMean", ["floats"], ["means"], axes=axes, keepdims=0),
        helper.make_node("MatMul", ["means", "w"], ["scores"]),
        helper.make_node(last, ["scores"], ["y"]),
    ]
    return save_model(
        path, nodes, {"x": shape}, ["y"], {"w": np.eye(3, classes, classes - 3, np.float32)}, dtype
    )


def save_pixel_model(shape):
    """Its scores are its input."""
    return save_model("m.onnx", [helper.make_node("Flatten", ["x"], ["y"])], {"x": shape}, ["y"])


def save_photo(colour=(20, 200, 90), mode="RGB", size=(30, 20), path="photo.png"):
    Image.new(mode, size, colour).save(path)
    return path


def top(cli, *arguments):
    return cli.json("classify", *arguments)["images"][0]["top"]


def probabilities(cli, *arguments):
    entries = top(cli, *arguments, "--top", 1000)
    return [entry["probability"] for entry in sorted(entries, key=lambda entry: entry["class"])]


@pytest.mark.parametrize(
    "model",
    [
        {},
        {"shape": ["n", 3, "h", "w"]},
        {"shape": ["n", "c", "h", "w"]},
        {"shape": None},
        {"shape": [4, 3, 5, 9]},
        {"shape": [1, 8, 8, 3], "axes": [1, 2]},
        {"shape": [None, None, None, 3], "axes": [1, 2]},
        {"dtype": TensorProto.FLOAT16},
        {"last": "Softmax"},
        {"last": "LogSoftmax"},
    ],
    ids=str,
)
def test_imagenet_preprocessing_on_each_kind_of_model(cli, model):
    scores = (np.array([20, 200, 90]) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert probabilities(cli, save_classifier(**model), save_photo()) == pytest.approx(
        softmax(scores), rel=2e-3
    )


def test_a_uint8_model_gets_raw_pixels(cli):
    model = save_classifier(dtype=TensorProto.UINT8)
    assert probabilities(cli, model, save_photo((1, 2, 4))) == pytest.approx(softmax([1, 2, 4]))


def test_caffe_preprocessing(cli):
    flags = ["--max-value", 255, "--mean", "19,198,86", "--std", 1, "--bgr"]
    assert probabilities(cli, save_classifier(), save_photo(), *flags) == pytest.approx(
        softmax([4, 2, 1]), rel=1e-4
    )


def test_layout_settles_an_ambiguous_shape(cli):
    model = save_classifier(shape=[1, 3, 3, 3], axes=[1, 2])
    assert top(cli, model, save_photo(), "--layout", "nhwc")[0]["class"] == 1


@pytest.mark.parametrize(
    ("photo", "white_level"),
    [
        ({"mode": "L", "colour": 51}, 0.2),
        ({"mode": "I;16", "colour": 51 * 257}, 0.2),
        ({"mode": "1", "colour": 1}, 1),
        ({"mode": "RGBA", "colour": (0, 0, 0, 0)}, 1),
        ({"mode": "LA", "colour": (0, 204)}, 0.2),
        ({"mode": "P", "colour": (51, 51, 51), "path": "photo.gif"}, 0.2),
        ({"mode": "CMYK", "colour": (204, 204, 204, 0), "path": "photo.tif"}, 0.2),
        ({"colour": (51, 51, 51), "size": (1, 1)}, 0.2),
        ({"colour": (51, 51, 51), "size": (20000, 2)}, 0.2),
    ],
    ids=str,
)
def test_each_kind_of_photo(cli, photo, white_level):
    actual = probabilities(cli, save_classifier(), save_photo(**photo), "--mean", 0, "--std", "1,0.5,0.25")
    assert actual == pytest.approx(softmax(white_level * np.array([1, 2, 4])), rel=1e-4)


def test_exif_rotation_is_applied(cli):
    photo = Image.fromarray(np.array([[255, 0], [0, 0]], np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn a quarter clockwise to view.
    photo.save("turned.png", exif=exif)
    assert top(cli, save_pixel_model([1, 1, 2, 2]), "turned.png", "--crop", 1)[0]["class"] == 1


def test_the_centre_is_cropped_unless_stretched(cli):
    photo = Image.new("RGB", (100, 20), "red")
    photo.paste("blue", (35, 0, 65, 20))
    photo.save("wide.png")
    assert probabilities(cli, save_classifier(), "wide.png", "--mean", 0, "--std", 0.5) == pytest.approx(
        softmax([0, 0, 2])
    )
    assert top(cli, save_classifier(), "wide.png", "--stretch")[0]["class"] == 0


def test_size_fills_in_only_what_the_model_leaves_open(cli):
    assert len(probabilities(cli, save_pixel_model([1, 3, "h", "w"]), save_photo(), "--size", 5)) == 75
    assert "only 8 by 8" in cli.error("classify", save_classifier(), save_photo(), "--size", 5)


def test_table_for_several_photos(cli):
    Path("labels.txt").write_text("[bold]red[/]\ngreen\nblue\x1b[2J\n")
    photos = [save_photo(colour, path=f"{colour}.jpg") for colour in ["red", "blue"]]
    outcome = cli("classify", save_classifier(), "--top", 1, *photos, "--labels", "labels.txt")
    lines = outcome.out.splitlines()
    assert outcome.status == 0
    assert lines[0].startswith("red.jpg (") and lines[0].endswith(" ms)")
    assert lines[2].split()[1:] == ["0", "[bold]red[/]"]
    assert lines[6].split()[1:] == ["2", r"blue\x1b[2J"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.txt", "red\nvert é\nblue".encode()),
        ("labels.txt", "\r\nred \r\nvert é\r\n\r\nblue\r\n\r\n".encode("utf-8-sig")),
        ("labels", "background\nred\nvert é\nblue\n".encode()),
        ("labels.JSON", '["red", "vert é", "blue"]'.encode("utf-16")),
        ("config.json", '{"id2label": {"2": "blue", "0": "red", "1": "vert é"}}'.encode("utf-8-sig")),
        ("keras.json", '{"0": ["n0", "red"], "1": ["n1", "vert é"], "2": ["n2", "blue"]}'.encode()),
    ],
)
def test_label_files(cli, name, content):
    Path(name).write_bytes(content)
    entries = top(cli, save_classifier(), save_photo(), "--labels", name)
    assert [entry["label"] for entry in entries] == ["vert é", "blue", "red"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.txt", b"red\ngreen\n", "there are 2 labels, and the model has 3 classes"),
        ("labels.txt", b"red\ngreen\nblue\nthe end\n", "there are 4 labels"),
        ("labels.txt", b"", "there are 0 labels"),
        ("labels.txt", "r\ng\né".encode("cp1252"), "save the file as UTF-8"),
        ("labels.json", b'["red", ', "not valid JSON: Expecting value: line 1 column 9"),
        ("labels.json", b'["red", null, "blue"]', "the label of class 1 is null"),
        ("labels.json", b'{"1": "red", "2": "green", "3": "blue"}', "class 0 has no label"),
        ("labels.json", b'{"0": "red", "note": "mine"}', "the key 'note' is not a class number"),
        ("config.json", b'{"model_type": "bert"}', "id2label"),
    ],
)
def test_bad_label_files(cli, name, content, message):
    Path(name).write_bytes(content)
    error = cli.error("classify", save_classifier(), save_photo(), "--labels", name)
    assert name in error and message in error


@pytest.mark.parametrize("classes", [1000, 1001])
def test_a_background_class_shifts_the_labels(cli, classes):
    Path("labels.json").write_text(json.dumps(["other"] * 997 + COLOURS))
    entries = top(cli, save_classifier(classes=classes), save_photo(), "--labels", "labels.json")
    assert (len(entries), entries[0]["class"], entries[0]["label"]) == (5, classes - 2, "green")


@pytest.mark.parametrize("path", ["repo/m.onnx", "repo/onnx/m.onnx"])
def test_labels_come_from_the_models_config(cli, path):
    assert top(cli, save_classifier(path), save_photo())[0]["label"] is None
    Path("repo/config.json").write_text(json.dumps({"id2label": dict(enumerate(COLOURS))}))
    assert top(cli, path, save_photo())[0]["label"] == "green"


@pytest.mark.parametrize("last", ["Softmax", "Relu"])
def test_a_model_may_end_in_top_k(cli, last):
    Path("labels.txt").write_text("\n".join(COLOURS))
    arguments = [save_photo(), "--labels", "labels.txt"]
    expected = top(cli, save_classifier(last=last), *arguments)[0]
    model = onnx.load(save_classifier(last=last))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array([2]), "k"))
    model.graph.node.append(helper.make_node("TopK", [model.graph.output.pop().name, "k"], ["best", "at"]))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, ["best", "at"]))
    onnx.save(model, "ranked.onnx")
    first, _ = top(cli, "ranked.onnx", *arguments)
    assert first == expected | ({} if last == "Softmax" else {"probability": None})
    assert "green" in cli("classify", "ranked.onnx", *arguments).out


def test_bad_photos_are_named(cli):
    Path("notes.png").write_text("not a picture")
    Path("cut.png").write_bytes(Path(save_photo(size=(300, 300))).read_bytes()[:200])
    for name in ["notes.png", "cut.png", "absent.png"]:
        assert name in cli.error("classify", save_classifier(), name)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_pixels_without_a_white_level_are_refused(cli, dtype):
    Image.fromarray(np.ones((4, 4), dtype)).save("scan.tif")
    assert "scan.tif: its pixels have no known white level" in cli.error(
        "classify", save_classifier(), "scan.tif"
    )


@pytest.mark.parametrize(("size", "is_refused"), [("16320 12240", False), ("30000 30000", True)])
def test_the_limit_on_pixels_is_above_a_phones_photos(cli, size, is_refused):
    """A header alone reaches the limit or the missing pixels, and costs no time."""
    Path("large.pgm").write_text(f"P5 {size} 256 ")
    assert ("exceeds limit" in cli.error("classify", save_classifier(), "large.pgm")) == is_refused


def test_git_lfs_pointers_are_explained(cli):
    model, photo = save_classifier(), save_photo()
    for *arguments, name in [
        ["classify", model, "pointer.jpg"],
        ["classify", model, photo, "--labels", "pointer.json"],
        ["verify", "pointer.tar.gz"],
        ["run", model, "pointer.npy"],
    ]:
        Path(name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
        assert f"{name}: this is a Git LFS pointer" in cli.error(*arguments, name)


def test_models_that_are_not_classifiers(cli):
    assert "takes 'a' [rows, 2], 'b' [rows, 2]" in cli.error("classify", save_arithmetic(), save_photo())
    assert "gives float32 [1, 3, 8, 8]" in cli.error(
        "classify",
        save_model("m.onnx", [helper.make_node("Relu", ["x"], ["y"])], {"x": [1, 3, 8, 8]}, ["y"]),
        save_photo(),
    )
    assert "not finite" in cli.error("classify", save_classifier(last="Sqrt"), save_photo())
