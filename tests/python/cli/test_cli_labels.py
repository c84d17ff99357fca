"""A perfect model scores 100% however its labels and folders were saved, or else the cause is named."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from labelled_data import ranked, save_flatten, save_folders

NAMES = ["red", "vert \u00e9t\u00e9", "blue"]
GREEN = NAMES[1]


def evaluate(cli, folders, *options):
    """The model's class k is the k-th folder."""
    count = len(folders)
    data = save_folders(ranked(range(count), [0] * count, count), folders)
    return cli("evaluate", save_flatten(shape=("n", 1, 1, count)), data, "--stretch", *options)


def with_labels(cli, text, folders=NAMES, file="labels.txt"):
    Path(file).write_bytes(text.encode() if isinstance(text, str) else text)
    return evaluate(cli, folders, "--labels", file)


def assert_perfect(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.out.splitlines()[2].split()[1] == "100.00%"


@pytest.mark.parametrize(
    "row",
    [
        *(
            f"{{n}}{separator}{{name}}"
            for separator in [",", ", ", ";", "\t", " ", ": ", ":", ". ", ") ", " - ", "=", " | "]
        ),
        *(f"{{name}}{separator}{{n}}" for separator in [",", ";", "\t", " ", ": "]),
        '"{n}","{name}"',
        "{n:03},{name},,",
        "{n}.0,{name}",
        "{n:.3e},{name}",
        "  {n}: '{name}'",
        "{n}: '{name}',",
        '{n},/m/0{n}x,"{name}, a colour"',
        "{n},{name}, a colour",
        "{n} n0000000{n} {name}",
        "{name},1234,{n}",
    ],
)
@pytest.mark.parametrize("heading", ["", "My classes\n\nid,name\n"])
def test_rows_follow_their_numbers(cli, row, heading):
    rows = [row.format(n=number, name=NAMES[number]) for number in (2, 0, 1)]
    assert_perfect(with_labels(cli, heading + "\r\n".join(rows)))
    (image,) = cli.json("classify", "m.onnx", "data/blue/2.png", "--stretch", "--labels", "labels.txt")[
        "images"
    ]
    assert "blue" in image["top"][0]["label"]


@pytest.mark.parametrize(
    "text",
    [
        f"1 red\n2 {GREEN}\n3 blue",
        f"3,blue\n1,red\n,\n2,{GREEN}\n,\n",
        f",name,id\n0,blue,2\n1,red,0\n2,{GREEN},1",
        f"rank,id,name\n0,2,blue\n1,0,red\n2,1,{GREEN}",
        f"names:\n  2: blue\n  0: red\n  1: {GREEN}",
        f"names:\n  - red\n  - {GREEN}\n  - blue",
        f"label\nred\n{GREEN}\nblue",
        f'"red",\n"{GREEN}",\n"blue"',
        f"red, {GREEN}, blue\n",
        f"{{2: 'blue',\n 0: 'red',\n 1: '{GREEN}'}}",
        f"CLASSES = {NAMES}",
        "RED\u200b\nVert-\u00c9t\u00e9\nblue\u00a0",
        unicodedata.normalize("NFD", "\n".join(NAMES)),
        json.dumps({"blue": 2, "red": 0, GREEN: 1}),
        json.dumps([["2", "blue"], ["0", "red"], ["1", GREEN]]),
        json.dumps({"classes": NAMES}),
    ],
)
def test_other_forms(cli, text):
    assert_perfect(with_labels(cli, text))


@pytest.mark.parametrize(
    "names",
    [
        ["2 stars", "1 star", "3 stars"],
        ["class 2", "class 0", "class 1"],
        ["50 cents", "1 euro", "2 pounds"],
        ["0 a", "2 b", "1 c"],
        ["16:9", "4:3", "1:1"],
        ["Audi, 2012", "Volvo, 2007", "BMW, 2012"],
        ["name", "date", "address"],
    ],
)
def test_names_may_look_like_numbered_rows(cli, names):
    assert_perfect(with_labels(cli, "\n".join(names), names))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"0": 1, "1": 2, "2": 0}', "could both be the class numbers"),
        ("name,images\nred,3\ngreen,1\nblue,2", "'images' seems to hold counts"),
        (f"0,red\n0,{GREEN}\n2,blue", "class 0 has 2 labels"),
        (f"30,blue\n10,red\n20,{GREEN}", "class 1 has no label"),
        (f"0: red\n1: {GREEN}\n5: blue", "class 2 has no label"),
        (f"2,blue\n1,{GREEN}\nO,red", "the row 'O, red' lacks a class number"),
        (f"2: blue\n1: {GREEN}\nred", "the line 'red' lacks a class number"),
        (f"0,2,blue\n1,0,red\n2,1,{GREEN}", "several columns could be the class numbers"),
        (f"c2,blue\nc1,{GREEN}\nc0,red", "'c2,blue' seem to be numbered"),
        ("{0: 'red', 1: 'green' 2: 'blue'}", "neither valid JSON nor"),
        ("\n".join(NAMES).encode("utf-16"), "save the file as UTF-8"),
        ("red\ngreen\nblue".encode("utf-16-le"), "save the file as UTF-8"),
    ],
)
def test_what_is_ambiguous_is_refused(cli, text, cause):
    outcome = with_labels(cli, text)
    assert outcome.status == 2 and "labels.txt: " in outcome.err and cause in outcome.err


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "config",
    [
        {"id2label": dict(enumerate(NAMES))},
        {"id2label": None, "label2id": {"blue": "2", "red": "0", GREEN: "1"}},
        {"label_names": NAMES},
    ],
)
def test_a_config_beside_the_model(cli, config, encoding):
    Path("config.json").write_text(json.dumps(config, ensure_ascii=False), encoding)
    assert_perfect(evaluate(cli, NAMES))


def test_a_config_is_not_passed_over_in_silence(cli):
    Path("config.json").touch()
    assert "config.json is not used, since it is not valid JSON" in evaluate(cli, NAMES).err
    Path("config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c",}}', "utf-16")
    assert "config.json: not valid JSON" in evaluate(cli, NAMES).err
    Path("config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c"}}')
    assert "config.json is not used, since none of the data's classes" in evaluate(cli, NAMES).err


@pytest.mark.parametrize(
    ("folders", "text"),
    [(["02", "01", "00"], "2\n1\n0"), ([30, 10, 20], "030\n010\n020"), ([1, 2, 3], "1,a\n2,b\n3,c")],
)
def test_numbered_folders_are_looked_up_by_value(cli, folders, text):
    assert_perfect(with_labels(cli, text, folders))


def test_labels_that_were_asked_for_are_never_dropped_in_silence(cli):
    assert "the class '0' matches none of the labels" in with_labels(cli, "2\nO\n1", [2, 0, 1]).err
    assert "labels.txt is not used" in with_labels(cli, "a\nb\nc", [2, 0, 1]).err
    assert "--labels is empty" in evaluate(cli, [2, 0, 1], "--labels", "").err


@pytest.mark.parametrize(
    ("folders", "order"),
    [
        (sorted(map(str, range(11))), "sorted as text"),
        (["ant", "Bee", "Cat"], "sorted without regard to case"),
    ],
)
def test_another_order_that_fits_the_model_is_pointed_out(cli, folders, order):
    assert f"top-1 would be 100.00% with the classes {order}" in evaluate(cli, folders).err


def test_classes_after_a_background_class_are_pointed_out(cli):
    np.savez("data.npz", x=np.eye(3, 1001, 1, np.float32), y=range(3))
    assert (
        "100.00% with the classes one higher"
        in cli("evaluate", save_flatten(shape=("n", 1001)), "data.npz").err
    )


def test_decomposed_accents_change_nothing(cli):
    folders = ["fig", "pear", "e\u0301pi"]
    assert_perfect(evaluate(cli, folders))
    assert_perfect(with_labels(cli, "fig\npear\n\u00e9pi", folders))


def test_what_other_programs_leave_is_neither_a_class_nor_a_sample(cli):
    for name in ["__MACOSX/a/._0.png", "$RECYCLE.BIN/0.png", "a/@eaDir/0.png/thumb.jpg", "a/Thumbs.db"]:
        Path("data", name).parent.mkdir(parents=True, exist_ok=True)
        Path("data", name).write_bytes(b"\0")
    outcome = evaluate(cli, ["a", "b"])
    assert_perfect(outcome)
    assert "2 samples in 2 classes" in outcome.out


def test_sets_are_not_taken_for_classes(cli):
    assert "holds sets (test, train) rather than classes" in evaluate(cli, ["test", "train"]).err
