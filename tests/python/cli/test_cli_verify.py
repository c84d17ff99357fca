import io
import shutil
import tarfile
import types
from pathlib import Path

import numpy as np
import pytest
from onnx import helper, numpy_helper

from cli_models import A, B, save_arithmetic, save_identity, save_model


def save_data_set(folder, inputs, outputs, number=0):
    """An item is an array, or an array with a name."""
    data_set = Path(folder, f"test_data_set_{number}")
    data_set.mkdir(parents=True, exist_ok=True)
    for kind, items in [("input", inputs), ("output", outputs)]:
        for index, item in enumerate(items):
            tensor = numpy_helper.from_array(*item if isinstance(item, tuple) else [item])
            (data_set / f"{kind}_{index}.pb").write_bytes(tensor.SerializeToString())


def save_zoo_folder(error=0.0):
    save_arithmetic("zoo/net/net.onnx")
    save_data_set("zoo/net", [A, B], [A - B, A * B], 2)
    save_data_set("zoo/net", [B, A], [B - A, A * B + np.float32([0, error])], 10)
    return "zoo/net"


def test_a_folder_that_matches(cli):
    report = cli.json("verify", save_zoo_folder())
    assert report["passed"]
    assert [(check["data_set"], check["output"]) for check in report["checks"]] == [
        (f"test_data_set_{number}", name) for number in (2, 10) for name in ("difference", "product")
    ]


def test_a_mismatch_is_located(cli):
    outcome = cli("verify", save_zoo_folder(0.5))
    assert outcome.status == 1
    assert "1 of 2 values differ, first at [0, 1]: got 21.0, expected 21.5" in outcome.out
    assert "3 of 4 outputs match to 4 decimals" in outcome.out


@pytest.mark.parametrize(
    ("error", "flags", "status"),
    [
        (1.4e-4, [], 0),
        (1.6e-4, [], 1),
        (1e-3, ["--decimals", 3], 0),
        (0.02, ["--rtol", 1e-3], 0),
        (0.03, ["--rtol", 1e-3], 1),
    ],
)
def test_tolerance(cli, error, flags, status):
    report = cli.json("verify", save_zoo_folder(error), *flags, status=status)
    assert report["checks"][-1]["max_difference"] == pytest.approx(error, abs=2e-6)


@pytest.mark.parametrize(
    ("actual", "expected", "status"),
    [
        (np.float32([np.nan, np.inf, -np.inf]), np.float32([np.nan, np.inf, -np.inf]), 0),
        (np.float32([]), np.float32([]), 0),
        (np.float32([np.nan]), np.float32([1]), 1),
        (np.float32([1]), np.float32([np.nan]), 1),
        (np.float32([1]), np.float32([np.inf]), 1),
        (np.float32([1, 1]), np.float32([1]), 1),
        (np.float32([1]), np.float64([1]), 1),
        (np.array(1, np.float32), np.array(2, np.float32), 1),
        (np.int64([2**60]), np.int64([2**60 + 1]), 1),
        (np.array(["a"], object), np.array(["a"], object), 0),
        (np.array(["a"], object), np.array(["b"], object), 1),
    ],
)
def test_what_counts_as_equal(cli, actual, expected, status):
    save_identity("zoo/model.onnx", actual.dtype, actual.shape)
    save_data_set("zoo", [actual], [expected])
    assert cli.json("verify", "zoo", "--rtol", 0.1, status=status)["passed"] == (status == 0)


def test_names_in_the_files_outrank_their_order(cli):
    save_arithmetic("zoo/model.onnx")
    save_data_set("zoo", [(B, "b"), (A, "a")], [(A * B, "product"), (A - B, "difference")])
    assert cli("verify", "zoo").status == 0


def test_the_tenth_input_comes_after_the_second(cli):
    names = [f"x{index}" for index in range(12)]
    save_model(
        "zoo/model.onnx",
        [helper.make_node("Concat", names, ["y"], axis=0)],
        {name: [1] for name in names},
        ["y"],
    )
    values = np.arange(12, dtype=np.float32)
    save_data_set("zoo", np.split(values, 12), [values])
    assert cli("verify", "zoo").status == 0


def test_an_archive_made_on_macos(cli):
    Path(save_zoo_folder(), "._net.onnx").write_bytes(b"resource fork")
    archive = shutil.make_archive("net", "gztar", "zoo")
    assert cli.json("verify", archive)["model"] == "net/net.onnx"
    Path(archive).write_bytes(Path(archive).read_bytes()[:-100])
    assert "net.tar.gz" in cli.error("verify", archive)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("../escaped", tarfile.REGTYPE),
        ("{}/escaped", tarfile.REGTYPE),
        ("link", tarfile.SYMTYPE),
        ("pipe", tarfile.FIFOTYPE),
    ],
)
def test_an_archive_cannot_reach_outside(cli, tmp_path, monkeypatch, name, kind):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    member = tarfile.TarInfo(name.format(tmp_path))
    member.type, member.linkname = kind, str(tmp_path)
    with tarfile.open("bad.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO())
    assert f"'{member.name}' is not a plain file inside the archive" in cli.error("verify", "bad.tar.gz")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.tar.gz"]


def test_an_archive_cannot_fill_the_disk(cli, monkeypatch):
    member = tarfile.TarInfo("model.onnx")
    member.size = 2**20
    with tarfile.open("bomb.tar.gz", "w:gz") as archive:
        archive.addfile(member, io.BytesIO(bytes(member.size)))
    monkeypatch.setattr("shutil.disk_usage", lambda _: types.SimpleNamespace(free=2**20))
    assert "'model.onnx' would take over half of the free space" in cli.error("verify", "bomb.tar.gz")


def test_nothing_to_check_is_an_error(cli):
    Path("zoo").mkdir()
    assert "zoo has no .onnx file" in cli.error("verify", "zoo")
    assert "neither a folder nor a tar archive" in cli.error("verify", save_arithmetic("zoo/model.onnx"))
    assert "no test_data_set_N" in cli.error("verify", "zoo")
    save_data_set("zoo", [A, B], [])
    assert "test_data_set_0: there is no output_K.pb" in cli.error("verify", "zoo")
    save_data_set("zoo", [A, B], [A, A, A])
    assert "output_2.pb is one output too many" in cli.error("verify", "zoo")
