import fnmatch
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import sardonyx
import sardonyx.cli
from cli_models import save_arithmetic
from interpreter import python


def test_python_dash_m_passes_on_the_status(tmp_path):
    result = subprocess.run(
        [sys.executable, "-m", "sardonyx", "inspect", tmp_path], capture_output=True, text=True
    )
    # On a busy machine, lines of progress may come first.
    assert result.returncode == 2
    assert result.stderr.splitlines()[-1] == f"sardonyx: error: {tmp_path} has no .onnx file"


@pytest.mark.parametrize("command", sardonyx.cli._COMMANDS)
def test_help(cli, capsys, command):
    with pytest.raises(SystemExit, match="0"):
        cli(command, "--help")
    assert ("PROGRAM" if command == "exec" else "--json") in capsys.readouterr().out


def run_afresh(*arguments):
    """What a new process prints for this command, and the modules that it imports."""
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    result = python("-c", f"{listing}; import sardonyx.cli; sys.exit(sardonyx.cli.main())", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout, set(result.stderr.split())


def test_help_imports_nothing_heavy():
    text, modules = run_afresh("--help")
    assert all(name in text for name in sardonyx.cli._COMMANDS)
    heavy = {
        "PIL",
        "huggingface_hub",
        "ml_dtypes",
        "numpy.random",
        "onnx",
        "ray",
        "rich.console",
        "safetensors",
    }
    heavy |= {"sardonyx._optimizing", "sardonyx.cli.commands", "sardonyx.debug"}
    assert "sardonyx.cli" in modules
    assert heavy & modules == set()


@pytest.mark.parametrize(("element_type", "is_narrow"), [("float", False), ("bfloat16", True)])
@pytest.mark.parametrize("command", ["bench", "optimize"])
def test_only_a_narrow_type_imports_ml_dtypes(command, element_type, is_narrow, tmp_path):
    path = tmp_path / "m.onnx"
    graph = f"g ({element_type}[2] x) => ({element_type}[2] y) {{ y = Add(x, x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}'), path)
    _, modules = run_afresh(command, path, *(["--runs", "1"] if command == "bench" else [path]))
    assert ("ml_dtypes" in modules) == is_narrow


def test_a_new_process_reads_a_bfloat16_checkpoint(tmp_path):
    path, checkpoint = tmp_path / "m.onnx", tmp_path / "w.safetensors"
    graph = "g (bfloat16[2] x) => (bfloat16[2] y) <bfloat16[2] w = {0, 0}> { y = Add(x, w) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 17]> {graph}'), path)
    safetensors.numpy.save_file({"w": np.array([1, 2], ml_dtypes.bfloat16)}, checkpoint)
    run_afresh("optimize", path, path, "--checkpoint", checkpoint)
    assert onnx.numpy_helper.to_array(onnx.load(path).graph.initializer[0]).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "COMMAND"),
        (["explain"], "'explain'"),
        (["bench", "m.onnx", "--runs", "0"], "--runs: expected an integer of at least 1, not '0'"),
        (["classify", "m.onnx", "a.png", "--mean", "1,2"], "--mean: expected one number, or three"),
        (["verify", "zoo", "--rtol", "nan"], "--rtol: expected a number"),
    ],
)
def test_bad_arguments(cli, arguments, message):
    assert message in cli.error(*arguments)


def test_errors_are_json_too(cli):
    assert cli.json("inspect", "absent.onnx", status=2) == {"error": "absent.onnx: no such file or folder"}


@pytest.mark.parametrize("command", ["inspect", "run", "bench"])
def test_bad_model_files(cli, command):
    Path("cut.onnx").write_bytes(Path(save_arithmetic()).read_bytes()[:40])
    Path("pointer.onnx").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n")
    assert "cut.onnx" in cli.error(command, "cut.onnx")
    assert "Git LFS" in cli.error(command, "pointer.onnx")


def test_a_chosen_provider_is_never_replaced(cli):
    for provider in set(sardonyx.get_all_providers()) - set(sardonyx.get_available_providers()):
        assert provider in cli.error("bench", save_arithmetic(), "--provider", provider)
        assert provider in cli.error("inspect", "m.onnx", "--provider", provider)


@pytest.mark.parametrize("command", ["inspect", "run", "bench"])
def test_a_provider_option_needs_a_provider_and_a_value(cli, command):
    assert "--provider" in cli.error(command, save_arithmetic(), "--provider-option", "a=b").split()[-1]
    assert "a form like precision=fp16, not 'a'" in cli.error(command, "m.onnx", "--provider-option", "a")


@pytest.mark.parametrize("path", ["models/net.onnx", "here/net", "here/sub/net.onnx", "./a/b", "a b/c"])
def test_a_mistyped_path_is_not_sent_to_the_hub(cli, path):
    Path("here").mkdir()
    assert f"{path}: no such file or folder" in cli.error("inspect", path)


@pytest.fixture
def hub(cli, monkeypatch):
    """A stand-in for Hugging Face, which downloads to a folder named after the revision."""
    repos = {
        "org/usual": [
            "config.json",
            "weights.bin",
            "onnx/model.onnx",
            "onnx/model.onnx_data",
            "onnx/model_q4.onnx",
        ],
        "org/several": ["a.onnx", "b.onnx"],
    }

    def list_repo_files(repo, revision):
        if repo not in repos:
            raise OSError("404 Client Error.\nRepository Not Found")
        return repos[repo]

    def snapshot_download(repo, revision, allow_patterns):
        for name in list_repo_files(repo, revision):
            if any(fnmatch.fnmatch(name, pattern) for pattern in allow_patterns):
                save_arithmetic(Path(revision or "main", name))
        return revision or "main"

    monkeypatch.setattr(huggingface_hub, "list_repo_files", list_repo_files)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)


@pytest.mark.parametrize(
    ("reference", "path"),
    [
        ("org/usual", "main/onnx/model.onnx"),
        ("org/usual/onnx/model_q4.onnx", "main/onnx/model_q4.onnx"),
        ("hf://org/several@v2/b.onnx", "v2/b.onnx"),
    ],
)
def test_hub_references(cli, hub, reference, path):
    assert cli.json("inspect", reference)["model"] == path


def test_only_the_models_own_files_are_downloaded(cli, hub):
    cli("inspect", "org/usual")
    assert sorted(path.name for path in Path("main").rglob("*.*")) == [
        "config.json",
        "model.onnx",
        "model.onnx_data",
    ]


def test_hub_errors(cli, hub):
    assert "name one of them: a.onnx, b.onnx" in cli.error("inspect", "org/several")
    assert "org/several has no file c.onnx" in cli.error("inspect", "org/several/c.onnx")
    assert "org/absent is not a local file, and Hugging Face did not supply it: 404" in cli.error(
        "inspect", "org/absent"
    )
