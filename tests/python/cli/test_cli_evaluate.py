import json
import sys
import threading
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper
from PIL import Image

import sardonyx
from cli_models import save_arithmetic, save_model
from labelled_data import counts, ranked, save_flatten, save_folders

TRUTHS = np.array([0, 1, 2, 3, 4, 5, 6, 0, 1, 2, 3])
RANKS = [0, 4, 0, 5, 1, 0, 6, 0, 2, 5, 0]
PIXELS = ranked(TRUTHS, RANKS)
SCORES = PIXELS.astype(np.float32)
COUNTS = (11, 5, 8)
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu"])


def evaluate(cli, *arguments):
    return counts(cli.json("evaluate", *arguments))


def save_npz(*unnamed, **named):
    np.savez("data.npz", *unnamed, **named)
    return "data.npz"


def save_flat(**arguments):
    return save_flatten(shape=("n", 7), **arguments)


@pytest.mark.parametrize(
    ("batch", "asked", "sizes"),
    [("n", 1, {1}), ("n", 4, {4, 3}), ("n", 32, {11}), (1, 4, {1}), (4, 3, {4}), (16, 3, {16})],
)
@pytest.mark.parametrize("kind", ["folders", "npz", "compressed"])
def test_every_sample_counts_once_at_any_batch_size(cli, monkeypatch, kind, batch, asked, sizes):
    np.savez("npz.npz", x=SCORES, y=TRUTHS)
    np.savez_compressed("compressed.npz", x=SCORES, y=TRUTHS)
    data = [save_folders(PIXELS, TRUTHS), "--stretch"] if kind == "folders" else [f"{kind}.npz"]
    seen, run = set(), sardonyx.InferenceSession.run

    def watch(session, names, feeds):
        seen.add(len(feeds["x"]))
        return run(session, names, feeds)

    monkeypatch.setattr(sardonyx.InferenceSession, "run", watch)
    assert evaluate(cli, save_flatten(shape=(batch, 1, 1, 7)), *data, "--batch-size", asked) == [COUNTS]
    assert seen == sizes


def test_models_stand_side_by_side(cli):
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Neg", ["flat"], ["y"])]
    contrary = save_model("[b]\x1b.onnx", nodes, {"x": (2, 1, 7, 1)}, ["y"])
    outcome = cli("evaluate", save_flatten(), contrary, save_npz(x=SCORES, y=TRUTHS))
    assert (outcome.status, outcome.err) == (0, "")
    title, _, first, second = outcome.out.splitlines()
    assert title == "data.npz: 11 samples in 7 classes"
    assert first.split()[:5] == ["m.onnx", "45.45%", "72.73%", "5/11", "32"]
    assert second.split()[:5] == [r"[b]\x1b.onnx", "9.09%", "45.45%", "1/11", "2"]


def test_throughput_is_samples_over_time(cli, monkeypatch):
    monkeypatch.setattr("sardonyx.cli._evaluation.runner.timed", lambda run, *given: (run(*given), 250))
    monkeypatch.setattr(
        "sardonyx.cli.commands.evaluate.time", type("Clock", (), {"perf_counter": [7, 5].pop})
    )
    (row,) = cli.json("evaluate", save_flat(), save_npz(x=SCORES, y=TRUTHS), "--batch-size", 3)["models"]
    assert (row["samples_per_second"], row["model_samples_per_second"]) == (5.5, 11)


def test_the_next_batch_is_decoded_while_the_model_runs(cli, monkeypatch):
    data = save_folders(PIXELS[:2], TRUTHS[:2])
    running, decoding = threading.Event(), threading.Event()
    open_image = Image.open

    def slow_open(path):
        if path.name == "1.png":
            decoding.set()
            assert running.wait(20)
        return open_image(path)

    def slow_run(run, *given):
        runs.append(given)
        # The first is the trial run on one batch.
        if len(runs) == 2:
            assert decoding.wait(20)
            running.set()
        return run(*given), 1

    runs = []
    monkeypatch.setattr(Image, "open", slow_open)
    monkeypatch.setattr("sardonyx.cli._evaluation.runner.timed", slow_run)
    assert evaluate(cli, save_flatten(), data, "--stretch", "--batch-size", 1) == [(2, 1, 2)]


@pytest.mark.parametrize("kind", ["folders", "savez", "savez_compressed"])
def test_memory_does_not_grow_with_the_data(cli, kind):
    model = save_flatten(shape=("n", 1, 64, 64))

    def peak(count):
        pictures = np.random.default_rng(0).integers(0, 256, (count, 64, 64), np.uint8)
        data = f"{count}.npz"
        if kind == "folders":
            data = save_folders(pictures, [0] * count, str(count))
        else:
            getattr(np, kind)(data, x=pictures.astype(np.float32), y=np.zeros(count, int))
        tracemalloc.start()
        try:
            assert evaluate(cli, model, data, "--batch-size", 4, "--threads", 1)[0][0] == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(4)  # Imports allocate too.
    # The further samples would take 8 MB.
    assert peak(540) - peak(40) < 500_000


@pytest.mark.parametrize("batch", ["n", 1, 4])
def test_unreadable_images_are_named_and_left_out(cli, batch):
    data = save_folders(PIXELS, TRUTHS)
    Path("data/0/empty.jpg").touch()
    Path("data/3/cut.png").write_bytes(Path("data/0/0.png").read_bytes()[:44])
    Path("data/6/[red]\x1b.png").symlink_to("absent")
    arguments = ["evaluate", save_flatten(shape=(batch, 1, 1, 7)), data, "--stretch"]
    report = cli.json(*arguments)
    assert (report["samples"], counts(report)) == (14, [COUNTS])
    assert [(entry["image"], entry["error"][:23]) for entry in report["unreadable"]] == [
        ("data/0/empty.jpg", "not in a known image fo"),
        ("data/3/cut.png", "image file is truncated"),
        ("data/6/[red]\x1b.png", "No such file or directo"),
    ]
    shown = cli(*arguments).out
    assert "Unreadable and left out: 3" in shown and r"data/6/[red]\x1b.png" in shown


def test_a_long_list_of_unreadable_images_is_cut(cli):
    data = save_folders(PIXELS, TRUTHS)
    for index in range(23):
        Path(f"data/0/bad{index}.png").touch()
    shown = cli("evaluate", save_flatten(), data).out
    assert shown.count("/bad") == 20 and "and 3 more" in shown


def test_images_are_found_at_any_depth_and_other_files_are_reported(cli):
    data = save_folders(PIXELS, TRUTHS)
    for folder in ["data/0/deeper", "data/.cache"]:
        Path(folder).mkdir()
    Path("data/0/0.png").rename("data/0/deeper/0.PNG")
    for name in ["data/README", "data/1/._1.png", "data/1/notes.txt"]:
        Path(name).touch()
    outcome = cli("evaluate", save_flatten(), data, "--stretch", "--json")
    report = json.loads(outcome.out)
    assert (counts(report), report["unreadable"]) == ([COUNTS], [])
    assert "left out: 1, such as 1/notes.txt" in outcome.err


@pytest.mark.parametrize("options", [[], ["--stretch", "--bgr"], ["--crop", 0.5, "--mean", "0.5,0.45,0.55"]])
def test_preprocessing_is_that_of_classify(cli, options):
    model = save_flatten(shape=("n", 3, 4, 4))
    pictures = np.random.default_rng(0).integers(0, 256, (12, 9, 11, 3), np.uint8)
    save_folders(pictures, [0] * 12, "all")
    answers = cli.json("classify", model, *(f"all/0/{index}.png" for index in range(12)), *options)
    truths = [image["top"][0]["class"] for image in answers["images"]]
    np.savez("last.npz", pictures, truths)
    np.savez("first.npz", pictures.transpose(0, 3, 1, 2), truths)
    for data in [save_folders(pictures, truths), "last.npz", "first.npz"]:
        assert evaluate(cli, model, data, *options) == [(12, 12, 12)]


def test_a_uint8_model_gets_fitting_pictures_uncropped(cli):
    nodes = [
        helper.make_node("Flatten", ["x"], ["flat"]),
        helper.make_node("Cast", ["flat"], ["y"], to=TensorProto.FLOAT),
    ]
    model = save_model("m.onnx", nodes, {"x": ("n", 1, 1, 7)}, ["y"], dtype=TensorProto.UINT8)
    data = save_npz(x=PIXELS[:, None], y=TRUTHS)
    assert evaluate(cli, model, data) == [COUNTS] != evaluate(cli, model, data, "--crop", 0.5)


def test_preprocessing_that_cannot_apply_gives_a_warning(cli):
    outcome = cli("evaluate", save_flat(), save_npz(x=SCORES, y=TRUTHS), "--mean", 0)
    assert "'x' is float32 [11, 7] and goes to the model without preprocessing" in outcome.err


def rule_and_counts(cli, *arguments):
    report = cli.json("evaluate", *arguments, "--stretch")
    return report["models"][0]["classes_from"], *counts(report)


def test_names_are_sorted_and_an_empty_folder_keeps_its_place(cli):
    names = np.array(["Zebu", *NAMES[1:]])
    data = save_folders(PIXELS, names[TRUTHS])
    Path("data/eel/4.png").unlink()
    assert rule_and_counts(cli, save_flatten(), data) == ("sorted names", (10, 5, 7))


def test_numeric_names_are_class_numbers_unless_they_are_labels(cli):
    model = save_flatten(shape=("n", 1, 1, 12))
    data = save_folders(ranked([2, 10, 11], [0, 0, 0], 12), [2, 10, 11])
    assert rule_and_counts(cli, model, data) == ("numbers", (3, 3, 3))
    Path("labels.txt").write_text("\n".join("abcdefghijkl"))
    assert rule_and_counts(cli, model, data, "--labels", "labels.txt") == ("numbers", (3, 3, 3))
    Path("labels.txt").write_text("\n".join(map(str, range(1, 13))))
    assert rule_and_counts(cli, model, data, "--labels", "labels.txt")[:1] == ("labels",)
    assert evaluate(cli, model, data, "--stretch", "--labels", "labels.txt") == [(3, 0, 0)]


@pytest.mark.parametrize(
    ("file", "labels", "names"),
    [
        ("l.txt", list(NAMES[::-1]), NAMES[::-1]),
        ("l.txt", ["background", *NAMES[::-1]], NAMES[::-1]),
        ("l.txt", [f"beast, Big {name}" for name in NAMES[::-1]], [f"big_{name}" for name in NAMES[::-1]]),
        ("l.txt", [f"n0000000{9 - i} beast" for i in range(7)], [f"n0000000{9 - i}" for i in range(7)]),
        ("l.json", [[f"n0000000{9 - i}", "beast"] for i in range(7)], [f"n0000000{9 - i}" for i in range(7)]),
    ],
)
def test_labels_give_the_class_numbers(cli, file, labels, names):
    Path(file).write_text(json.dumps(labels) if file == "l.json" else "\n".join(labels))
    data = save_folders(PIXELS[:4], np.array(names)[TRUTHS[:4]])
    assert rule_and_counts(cli, save_flatten(), data, "--labels", file) == ("labels", (4, 2, 3))


def test_a_config_beside_the_model_is_used_if_it_knows_the_names(cli):
    Path("config.json").write_text(json.dumps({"id2label": dict(enumerate(NAMES[::-1]))}))
    known = save_folders(PIXELS, NAMES[::-1][TRUTHS], "known")
    unknown = save_folders(PIXELS, [f"class{truth}" for truth in TRUTHS], "unknown")
    assert rule_and_counts(cli, save_flatten(), known) == ("labels", COUNTS)
    assert rule_and_counts(cli, save_flatten(), unknown) == ("sorted names", COUNTS)


@pytest.mark.parametrize("form", ["{}", "n{:08}"])
def test_a_background_class_shifts_a_thousand_classes(cli, form):
    data = save_npz(x=np.eye(1000, 1001, 1, np.float32), y=[form.format(index) for index in range(1000)])
    assert evaluate(cli, save_flatten(shape=("n", 1001)), data) == [(1000, 1000, 1000)]


@pytest.mark.parametrize(
    ("names", "labels", "message"),
    [
        (["cat", "dog"], None, "the data has 2 classes (cat, dog) and the model has 7"),
        ([1, 7], None, "the class '7', and the model's 7 classes go from 0 to 6"),
        (["cat", "yak"], NAMES, "l.txt: the class 'yak' matches none of the labels"),
        (["cat", "dog"], ["cat", *NAMES[1:]], "l.txt: the class 'cat' matches 2 of the labels"),
        (["cat", "dog"], NAMES[:5], "l.txt: there are 5 labels, and the model has 7 classes"),
    ],
)
def test_classes_that_do_not_fit_the_model(cli, names, labels, message):
    options = []
    if labels is not None:
        Path("l.txt").write_text("\n".join(labels))
        options = ["--labels", "l.txt"]
    assert message in cli.error("evaluate", save_flatten(), save_folders(PIXELS[:2], names), *options)


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"arr_0": SCORES, "arr_1": TRUTHS}, []),
        ({"X": SCORES.astype(">f8"), "Y": TRUTHS[:, None], "ids": TRUTHS}, []),
        ({"anything": PIXELS, "labels": TRUTHS.astype(float)}, []),
        ({"data": SCORES[:, None], "target": np.eye(7)[TRUTHS], "ids": TRUTHS}, []),
        ({"x": SCORES, "y": NAMES[TRUTHS]}, []),
        ({"x": np.asfortranarray(SCORES), "y": np.asfortranarray(np.eye(7)[TRUTHS])}, ["--batch-size", 4]),
        ({"x": SCORES, "y": NAMES[TRUTHS].astype("S")}, []),
        ({"x": -SCORES, "y": TRUTHS[::-1], "x_test": SCORES, "y_test": TRUTHS}, []),
        (
            {"x": -SCORES, "y": TRUTHS[::-1], "a": SCORES, "b": TRUTHS},
            ["--input-key", "a", "--label-key", "b"],
        ),
    ],
)
def test_forms_of_npz(cli, arrays, options):
    assert evaluate(cli, save_flat(), save_npz(**arrays), *options) == [COUNTS]


def test_several_inputs_are_matched_by_name(cli):
    model = save_model(
        "m.onnx", [helper.make_node("Sub", ["a", "b"], ["y"])], dict.fromkeys("ab", ("n", 7)), ["y"]
    )
    assert evaluate(cli, model, save_npz(b=SCORES, a=2 * SCORES, y=TRUTHS)) == [COUNTS]
    assert "named after each of ['a', 'b']" in cli.error("evaluate", model, save_npz(a=SCORES, y=TRUTHS))


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ({"a": SCORES, "b": TRUTHS}, [], "data.npz: choose one of the arrays ['a', 'b'] with --label-key"),
        ({"a": SCORES, "b": SCORES, "y": TRUTHS}, [], "with --input-key"),
        ({"x_test": SCORES, "a": SCORES, "b": TRUTHS}, ["--label-key", "b"], "with --input-key"),
        ({"x": SCORES, "y": TRUTHS}, ["--label-key", "z"], "names 'z', and the arrays are ['x', 'y']"),
        ({"x": SCORES, "y": TRUTHS}, ["--input-key", "x"], "--input-key needs --label-key"),
        ({"x": SCORES, "y": TRUTHS[:9]}, [], "'x' has 11 samples, and 'y' has 9"),
        ({"x": SCORES[:0], "y": TRUTHS[:0]}, [], "'y' has no samples"),
        ({"x": SCORES, "y": TRUTHS + 0.5}, [], "the label 0.5, which is not a whole number"),
        ({"x": SCORES, "y": SCORES}, [], "a label or a one-hot row"),
        ({"x": SCORES, "y": TRUTHS.astype(object)}, [], "'y' holds pickled objects"),
        ({"x": SCORES[:, :6], "y": TRUTHS}, [], "'x' is float32 [11, 6], and input 'x' is float32 [n, 7]"),
        ({"x": SCORES.astype("U3"), "y": TRUTHS}, [], "'x' is <U3 [11, 7], and input 'x' is float32"),
    ],
)
def test_bad_npz(cli, arrays, options, message):
    assert message in cli.error("evaluate", save_flat(), save_npz(**arrays), *options)


def test_samples_are_never_scrambled_or_wrapped_to_fit(cli):
    data = save_npz(x=np.zeros((2, 4, 4, 3)), y=[0, 1])
    assert "[2, 4, 4, 3], and input" in cli.error("evaluate", save_flatten(shape=("n", 3, 4, 4)), data)
    data = save_npz(x=PIXELS, y=TRUTHS)
    assert "values that int8 cannot hold" in cli.error("evaluate", save_flat(dtype=TensorProto.INT8), data)


def test_damaged_npz(cli):
    whole = Path(save_npz(x=SCORES, y=TRUTHS)).read_bytes()
    Path("cut.npz").write_bytes(whole[:300])
    Path("flipped.npz").write_bytes(whole.replace(SCORES[-1].tobytes(), bytes(28)))
    with zipfile.ZipFile("data.npz") as source, zipfile.ZipFile("short.npz", "w") as short:
        short.writestr("x.npy", source.read("x.npy")[:-4])
        short.writestr("y.npy", source.read("y.npy"))
    assert "cut.npz: File is not a zip file" in cli.error("evaluate", save_flat(), "cut.npz")
    assert "flipped.npz: Bad CRC" in cli.error("evaluate", save_flat(), "flipped.npz")
    assert "short.npz: 'x' is cut short" in cli.error("evaluate", save_flat(), "short.npz")


def test_pictures_in_fortran_order(cli):
    pictures = np.random.default_rng(0).integers(0, 256, (11, 4, 4, 3), np.uint8)
    truths = pictures.transpose(0, 3, 1, 2).reshape(11, -1).argmax(axis=1)
    np.savez_compressed("data.npz", x=np.asfortranarray(pictures), y=truths)
    options = ["--stretch", "--mean", 0, "--std", 1, "--batch-size", 4]
    assert evaluate(cli, save_flatten(shape=("n", 3, 4, 4)), "data.npz", *options) == [(11, 11, 11)]


def save_labeller(labels, outputs):
    """As skl2onnx writes a classifier, with the input for its scores."""
    is_text = isinstance(labels[0], str)
    nodes = [
        helper.make_node(
            "LinearClassifier",
            ["x"],
            ["label", "scores"],
            domain="ai.onnx.ml",
            coefficients=np.eye(7).ravel().tolist(),
            intercepts=[0.0] * 7,
            **{"classlabels_strings" if is_text else "classlabels_ints": labels},
        ),
        helper.make_node(
            "ZipMap",
            ["scores"],
            ["map"],
            domain="ai.onnx.ml",
            **{"classlabels_strings" if is_text else "classlabels_int64s": labels},
        ),
    ]
    return save_model("m.onnx", nodes, {"x": ("n", 7)}, outputs)


@pytest.mark.parametrize("labels", [NAMES, np.arange(7), np.arange(7) * 3 + 1], ids=str)
@pytest.mark.parametrize("outputs", [["label", "map"], ["label", "scores"], ["map"], ["label"]], ids=str)
def test_models_that_give_labels(cli, labels, outputs):
    model, data = save_labeller(labels.tolist(), outputs), save_npz(x=SCORES, y=labels[TRUTHS])
    assert evaluate(cli, model, data, "--batch-size", 5) == [(11, 5, None if outputs == ["label"] else 8)]


@pytest.mark.parametrize(("output", "top5"), [("map", 8), ("scores", None)])
def test_top5_is_not_guessed_where_the_columns_are_unknown(cli, output, top5):
    model = save_labeller(NAMES[::-1].tolist(), ["label", output])
    assert evaluate(cli, model, save_npz(x=SCORES, y=NAMES[::-1][TRUTHS])) == [(11, 5, top5)]


def test_numbered_classes_cannot_match_named_ones(cli):
    model = save_labeller(NAMES.tolist(), ["label"])
    assert "names like 'ant'" in cli.error("evaluate", model, save_npz(x=SCORES, y=TRUTHS))


def test_fewer_than_five_classes_have_no_top5_and_ties_go_to_the_first(cli):
    arguments = [save_flatten(shape=("n", 3)), save_npz(x=[[1, 1, 1], [0, 2, 2], [3, 0, 3]], y=[0, 1, 2])]
    assert evaluate(cli, *arguments) == [(3, 2, None)]
    assert cli("evaluate", *arguments).out.splitlines()[2].split()[1:3] == ["66.67%", "-"]


def test_scores_that_are_not_finite_count_as_wrong(cli):
    scores = SCORES.copy()
    scores[0], scores[2, 2], scores[5, 0] = np.nan, np.inf, -np.inf
    outcome = cli("evaluate", save_flat(), save_npz(x=scores, y=TRUTHS), "--json")
    assert counts(json.loads(outcome.out)) == [(11, 3, 6)]
    assert "m.onnx: the scores of 2 samples are not finite" in outcome.err


def test_bad_folders(cli):
    model = save_flatten()
    assert "absent: no such file or folder" in cli.error("evaluate", model, "absent")
    assert "m.onnx: expected the data last" in cli.error("evaluate", model, model)
    Path("data").mkdir()
    assert "data has no class folders" in cli.error("evaluate", model, "data")
    Path("data/0").mkdir()
    assert "data has no images" in cli.error("evaluate", model, "data")
    Path("data/0/a.png").touch()
    assert "no image can be read, starting with data/0/a.png" in cli.error("evaluate", model, "data")
    assert "are for an .npz file" in cli.error("evaluate", model, "data", "--label-key", "y")
    assert "--std must be positive" in cli.error("evaluate", model, save_folders(PIXELS, TRUTHS), "--std", 0)


def test_the_model_at_fault_is_named(cli):
    good, data = save_flatten(), save_folders(PIXELS, TRUTHS)
    pooled = [helper.make_node("ReduceMean", ["x"], ["y"], axes=[0])]
    summed = [helper.make_node("ReduceMean", ["x"], ["y"], axes=[3])]
    for model, message in [
        (save_arithmetic("two.onnx"), "two.onnx: expected a model that takes one batch"),
        (save_model("sum.onnx", summed, {"x": ("n", 1, 1, 7)}, ["y"]), "sum.onnx: "),
        (save_model("pool.onnx", pooled, {"x": ("n", 1, 1, 7)}, ["y"]), "pool.onnx: the model gives one row"),
    ]:
        assert message in cli.error("evaluate", good, model, data)


def test_ray_is_an_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    data = save_npz(x=SCORES, y=TRUTHS)
    assert "pip install 'sardonyx[ray]'" in cli.error("evaluate", save_flat(), data, "--ray", "auto")


def test_outputs_that_only_look_like_scores_are_not_guessed_at(cli):
    save_npz(x=np.eye(7, dtype=np.float32), y=np.arange(7))
    nodes = [helper.make_node("Neg", ["x"], ["features"]), helper.make_node("Relu", ["x"], ["logits"])]
    save_model("m.onnx", nodes, {"x": ["n", 7]}, ["features", "logits"])
    assert "name one with --output" in cli.error("evaluate", "m.onnx", "data.npz")
    assert counts(cli.json("evaluate", "m.onnx", "data.npz", "--output", "logits")) == [(7, 7, 7)]


def save_top_k(k, outputs, batch="n"):
    nodes = [
        helper.make_node("Relu", ["x"], ["logits"]),
        helper.make_node("Neg", ["x"], ["features"]),
        helper.make_node("TopK", ["logits", "k"], ["values", "indices"]),
        helper.make_node("Gather", ["table", "indices"], ["names"]),
    ]
    constants = {"k": np.array([k]), "table": NAMES.astype(object)}
    return save_model("m.onnx", nodes, {"x": [batch, 7]}, outputs, constants)


@pytest.mark.parametrize("batch", ["n", 1, 4])
@pytest.mark.parametrize(
    ("k", "outputs", "top5"),
    [
        (1, ["values", "indices"], None),
        (3, ["values", "indices"], None),
        (5, ["indices", "values"], 8),
        (7, ["values", "indices"], 8),
        (6, ["indices"], 8),
        (5, ["values", "names"], 8),
        (2, ["values", "indices", "logits"], 8),
    ],
)
def test_a_model_may_end_in_top_k(cli, k, outputs, top5, batch):
    data = save_npz(x=SCORES, y=NAMES[TRUTHS] if "names" in outputs else TRUTHS)
    assert evaluate(cli, save_top_k(k, outputs, batch), data, "--batch-size", 5) == [(11, 5, top5)]


def test_what_stands_beside_a_top_k_is_not_taken_for_the_scores(cli):
    data = save_npz(x=SCORES, y=TRUTHS)
    model = save_top_k(5, ["features", "values", "indices"])
    assert "name one with --output" in cli.error("evaluate", model, data)
    assert evaluate(cli, model, data, "--output", "indices") == [COUNTS]
    assert "answers 0 for every sample" in cli("evaluate", save_top_k(7, ["values"]), data).err


def test_a_mask_is_not_taken_for_a_top_k(cli):
    nodes = [
        helper.make_node("Relu", ["x"], ["y"]),
        helper.make_node("Cast", ["y"], ["mask"], to=TensorProto.INT64),
    ]
    model = save_model("m.onnx", nodes, {"x": ["n", 2]}, ["mask", "y"])
    assert evaluate(cli, model, save_npz(x=np.eye(2), y=[0, 1])) == [(2, 2, None)]


def test_scores_may_be_bytes(cli):
    assert evaluate(cli, save_flat(dtype=TensorProto.UINT8), save_npz(x=PIXELS, y=TRUTHS)) == [COUNTS]


def test_a_models_strings_are_matched_however_they_are_spelt(cli):
    composed = np.array(["\u00e9lan", *NAMES[1:]])
    data = save_npz(x=SCORES, y=np.array(["e\u0301lan", *NAMES[1:]])[TRUTHS])
    assert evaluate(cli, save_labeller(composed.tolist(), ["label"]), data) == [(11, 5, None)]
    data = save_npz(x=SCORES, y=np.char.upper(NAMES)[TRUTHS])
    assert evaluate(cli, save_labeller(NAMES.tolist(), ["label", "map"]), data) == [COUNTS]
    assert "which the data lacks" in cli("evaluate", save_labeller(NAMES.tolist(), ["label"]), data).err


def test_labels_pair_numbered_classes_with_named_ones(cli):
    Path("l.txt").write_text("\n".join(NAMES))
    model = save_labeller(NAMES.tolist(), ["label", "map"])
    assert evaluate(cli, model, save_npz(x=SCORES, y=TRUTHS), "--labels", "l.txt") == [COUNTS]


@pytest.mark.parametrize("outputs", [["label", "map"], ["label", "scores"], ["label"]], ids=str)
def test_labels_renumber_only_a_model_that_counts_from_zero(cli, outputs):
    Path("l.txt").write_text("\n".join("6543210"))
    model, data = save_labeller(list(range(7)), outputs), save_npz(x=SCORES, y=6 - TRUTHS)
    assert evaluate(cli, model, data, "--labels", "l.txt")[0][:2] == (11, 5)
    Path("l.txt").write_text("\n".join("1234567"))
    model, data = save_labeller(list(range(1, 8)), outputs), save_npz(x=SCORES, y=1 + TRUTHS)
    outcome = cli("evaluate", model, data, "--labels", "l.txt")
    assert "5/11" in outcome.out and "l.txt is not used" in outcome.err


def test_a_model_without_scores_shows_that_the_data_lacks_classes(cli):
    data = save_npz(x=SCORES[[1, 2]], y=["bee", "cat"])
    assert "the model answers" in cli.error("evaluate", save_labeller(list(range(7)), ["label"]), data)
