import os
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import safetensors.numpy

import sardonyx
from interpreter import python
from models import assert_same, normal
from peer import run_peer
from sardonyx import optimizer
from text_models import assert_equivalent, feeds_for, operators, parse

LINEAR = (
    "(float[N,32] x) => (float[N,32] y) <w: 32x32, b: 32> "
    "{ c = Neg(w) t = MatMul(x, c) u = Identity(t) y = Add(u, b) }"
)
OVERFLOWING = (
    "(float[N,64] x) => (int64[N,1] y) <float big = {1000}> "
    "{ a = Identity(x) b = Mul(a, big) c = Exp(b) d = Transpose<perm=[0,1]>(c) y = ArgMax<axis=1>(d) }"
)


def save(text, **arguments):
    model = parse(text, **arguments)
    onnx.save(model, "in.onnx")
    return model


def files():
    return sorted(path.name for path in Path().iterdir())


def test_prints_counts_and_sizes(cli):
    model = save(LINEAR)
    outcome = cli("optimize", "in.onnx", "out.onnx")
    rows = [line.split() for line in outcome.out.splitlines()]
    assert (outcome.status, outcome.err) == (0, "")
    assert ["Gemm", "0", "1"] in rows
    assert ["All", "nodes", "4", "1"] in rows
    assert f"{Path('out.onnx').stat().st_size:,}" in outcome.out
    assert "The outputs agree on 2 sets of inputs" in outcome.out
    assert_equivalent(onnx.load("out.onnx"), model)
    assert files() == ["in.onnx", "out.onnx"]


def test_onnxoptimizers_flags(cli):
    save(LINEAR)
    passes = ["fuse_matmul_add_bias_into_gemm", "eliminate_identity"]
    for flags, expected in [([], "Neg MatMul Add"), (["--fixed_point", "--skip_infer_shapes"], "Neg Gemm")]:
        cli.json("optimize", "in.onnx", "out.onnx", "-p", *passes, *flags)
        written = onnx.load("out.onnx")
        assert (operators(written), bool(written.graph.value_info)) == (expected, not flags)
    assert cli("optimize", "--print_all_passes").out.split() == optimizer.get_available_passes()
    assert (
        cli("optimize", "--print_fuse_elimination_passes").out.split()
        == optimizer.get_fuse_and_elimination_passes()
    )
    assert "Neg" in cli.json("optimize", "in.onnx", "out.onnx", "--skip", "fold_constants")["operators_after"]
    for flag in ("-p", "--skip"):
        assert "The nearest are: eliminate_identity" in cli.error(
            "optimize", "in.onnx", "out.onnx", flag, "identity"
        )
    assert "IN and OUT are required" in cli.error("optimize", "in.onnx")
    assert python("-m", "sardonyx.optimizer", "in.onnx", "module.onnx").returncode == 0
    assert operators(onnx.load("module.onnx")) == "Gemm"


def test_a_mismatch_names_the_pass_and_writes_nothing(cli):
    save(OVERFLOWING)
    Path("out.onnx").write_text("old")
    passes = [
        "eliminate_identity",
        "eliminate_nop_transpose",
        "eliminate_nop_monotone_argmax",
        "adjust_add",
        "set_unique_name_for_nodes",
    ]
    report = cli.json("optimize", "in.onnx", "out.onnx", "--external-data", "-p", *passes, status=1)
    assert report["guilty_pass"] == "eliminate_nop_monotone_argmax"
    assert "the output 'y' differs in 2 of 2 values" in report["problem"]
    assert "Nothing was written" in cli("optimize", "in.onnx", "out.onnx", "-p", *passes).out
    assert (files(), Path("out.onnx").read_text()) == (["in.onnx", "out.onnx"], "old")
    assert cli.json("optimize", "in.onnx", "out.onnx")["passed"]


def test_fp16_is_compared_too(cli):
    save(LINEAR)
    assert 1e-4 < cli.json("optimize", "in.onnx", "out.onnx", "--fp16")["difference"] < 0.05
    strict = cli.json("optimize", "in.onnx", "out.onnx", "--fp16", "--tolerance", "1e-5", status=1)
    assert strict["guilty_pass"] == "convert_to_float16"
    np.save("huge.npy", np.full((1, 32), 6e4, np.float32))
    assert (
        "inf"
        in cli.json("optimize", "in.onnx", "out.onnx", "--fp16", "--inputs", "huge.npy", status=1)["problem"]
    )


def test_passes_that_change_the_interface_are_compared(cli):
    save("(float[5] x, int64[N] i) => (float[N] y) { y = Gather(x, i) }")
    report = cli.json("optimize", "in.onnx", "out.onnx", "-p", "rename_input_output", "rewrite_input_dtype")
    assert report["sample_count"] == 2
    assert "not compared" in cli("optimize", "in.onnx", "out.onnx", "-p", "split_predict").err


def test_where_no_valid_inputs_can_be_made(cli):
    save("(float[N,K] x) => (float[N,4] y) <w: 7x4> { y = MatMul(x, w) }")
    message = cli.error("optimize", "in.onnx", "out.onnx")
    assert "fails on x float32[2, 64]" in message
    assert all(flag in message for flag in ["--inputs", "--test-dim", "--no-compare"])
    assert files() == ["in.onnx"]
    np.savez("feeds.npz", x=normal(0, 3, 7))
    for flags, count in [
        (["--test-dim", "K=7"], 2),
        (["--test-shape", "x=1x7"], 2),
        (["--inputs", "feeds.npz"], 1),
        (["--no-compare"], 0),
    ]:
        assert cli.json("optimize", "in.onnx", "out.onnx", *flags)["sample_count"] == count
        assert onnx.load("out.onnx").graph.input[0].type.tensor_type.shape.dim[1].dim_param == "K"
    assert "no input or dimension named 'k'" in cli.error(
        "optimize", "in.onnx", "out.onnx", "--test-dim", "k=7"
    )
    assert cli.json("optimize", "in.onnx", "out.onnx", "--dim", "K=7")["passed"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("(float[99] x) => (float[99] y) { p = Sigmoid(x) y = Bernoulli(p) }", "other results in each run"),
        ("(float[4] x) => (float[4] y) { y = custom.Op(x) }", "custom.Op"),
        ("(float[4] x) => (float[4] y) { a = Abs(x) n = Neg(a) y = Sqrt(n) }", "only NaN"),
        ("(seq(float[4]) x) => (int64 y) { y = SequenceLength(x) }", "not a tensor"),
    ],
)
def test_models_that_cannot_be_compared(cli, text, reason):
    save(text)
    assert reason in cli.error("optimize", "in.onnx", "out.onnx")
    assert files() == ["in.onnx"]


def test_outputs_that_are_not_tensors_are_compared(cli):
    source = sardonyx.datasets.get_example("logreg_iris.onnx")
    assert cli.json("optimize", source, "out.onnx")["difference"] == 0


def test_checkpoints(cli):
    model = save(LINEAR)
    tensors = {"w": normal(7, 32, 32), "b": normal(8, 32)}
    np.savez("all.npz", **tensors)
    safetensors.numpy.save_file(tensors, "all.safetensors")
    Path("folder").mkdir()
    sardonyx.save_tensor("folder/0.pb", tensors["w"], "w")
    sardonyx.save_tensor("folder/b.pb", tensors["b"])
    feeds = feeds_for(model)
    for sources in [["all.npz"], ["all.safetensors"], ["folder"], ["folder/0.pb", "folder/b.pb"]]:
        cli.json("optimize", "in.onnx", "out.onnx", "--checkpoint", *sources)
        assert_same(run_peer("out.onnx", feeds), [feeds["x"] @ -tensors["w"] + tensors["b"]], 1e-4, 1e-4)

    def error(*sources):
        return cli.error("optimize", "in.onnx", "out.onnx", "--checkpoint", *sources)

    assert "'b' is given twice" in error("all.npz", "folder/b.pb")
    safetensors.numpy.save_file({"b": tensors["b"].astype(ml_dtypes.bfloat16)}, "narrow.safetensors")
    assert "cannot be replaced by bfloat16[32]" in error("narrow.safetensors")
    Path("cut.safetensors").write_bytes(Path("all.safetensors").read_bytes()[:99])
    assert "cut.safetensors" in error("cut.safetensors")
    assert "absent.npz" in error("absent.npz")
    np.savez("more.npz", step=1, **tensors)
    assert "no initializer named 'step'" in error("more.npz")
    assert (
        cli("optimize", "in.onnx", "out.onnx", "--checkpoint", "more.npz", "--allow-unknown-tensors").status
        == 0
    )


def test_in_place_with_external_data(cli):
    model = parse(LINEAR)
    onnx.save(parse(LINEAR), "in.onnx", save_as_external_data=True, location="in.onnx.data")
    Path("in.onnx").chmod(0o640)
    old_data = Path("in.onnx.data").read_bytes()
    assert cli.json("optimize", "in.onnx", "in.onnx", "--external-data")["external_data"] == "in.onnx.1.data"
    assert Path("in.onnx.data").read_bytes() == old_data
    assert {Path(name).stat().st_mode & 0o777 for name in ("in.onnx", "in.onnx.1.data")} == {0o640}
    assert Path("in.onnx").stat().st_size < 1000
    onnx.checker.check_model("in.onnx")
    assert_same(run_peer("in.onnx", feeds_for(model)), run_peer(model, feeds_for(model)), 1e-4, 1e-4)


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_a_write_that_fails_loses_nothing(cli, flags):
    save(LINEAR)
    before = Path("in.onnx").read_bytes()
    result = python(
        "-c",
        "import resource, sys; from sardonyx.cli import main\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
        f"sys.exit(main(['optimize', 'in.onnx', 'in.onnx', *{flags}]))",
    )
    assert result.returncode == 2
    assert "Cannot write 'in.onnx" in result.stderr
    assert (files(), Path("in.onnx").read_bytes()) == (["in.onnx"], before)


def test_bad_destinations(cli):
    save(LINEAR)
    os.mkfifo("pipe")
    assert "pipe: not a regular file" in cli.error("optimize", "in.onnx", "pipe")
    assert "absent: no such folder" in cli.error("optimize", "in.onnx", "absent/out.onnx")


@pytest.mark.slow
def test_past_two_gigabytes(cli):
    """Folding is allowed to make 2.2 GB of a small file."""
    fills = " ".join(
        f"c{i} = ConstantOfShape<value=float[1]{{{i}}}>(s) y{i} = Gather(c{i}, i)" for i in range(5)
    )
    outputs = ", ".join(f"float[1] y{i}" for i in range(5))
    model = save(f"(int64[1] i) => ({outputs}) <int64[1] s = {{110000000}}> {{ {fills} }}")
    report = cli.json("optimize", "in.onnx", "out.onnx", "--max-growth", "3000")
    assert Path(report["external_data"]).stat().st_size > 2**31
    feeds = {"i": np.array([-1])}
    assert_same(run_peer("out.onnx", feeds), [np.float32([i]) for i in range(5)])
    Path(report["external_data"]).unlink()

    large = optimizer.optimize(model, ["fold_constants"], max_growth=3_000_000_000)
    large = optimizer.optimize(large)
    assert [len(tensor.raw_data) for tensor in large.graph.initializer] == [440_000_000] * 5


def test_a_mask_in_an_output_hides_no_error(cli):
    save("""(float[1,32] x) => (float[1,33] y) <w: 32x32, float[1,1] mask = {-32768}>
        { t = MatMul(x, w) y = Concat<axis=1>(t, mask) }""")
    cli.json("optimize", "in.onnx", "out.onnx", "--fp16", "--tolerance", "5e-5", status=1)


def test_a_model_that_is_fp16_inside_gets_the_wider_tolerance(cli):
    save(LINEAR)
    cli.json("optimize", "in.onnx", "half.onnx", "--fp16", "--skip", "fuse_matmul_add_bias_into_gemm")
    assert "Gemm" in cli.json("optimize", "half.onnx", "out.onnx")["operators_after"]


def test_a_frozen_initializer_is_no_input(cli):
    save("(float[4] x, float[4] w) => (float[4] y) <w: 4> { y = Add(x, w) }")
    np.save("w.npy", normal(0, 4))
    assert "'w' is to be frozen" in cli.error(
        "optimize", "in.onnx", "o", "--freeze-initializers", "--inputs", "w=w.npy"
    )
