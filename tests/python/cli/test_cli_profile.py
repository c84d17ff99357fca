import html
import json
import re
import subprocess
from pathlib import Path

import onnx
import pytest

from text_models import parse

HOSTILE = "</script><img src=x onerror=\"document.title='hit'\"><!--REPORT_AS_JSON\x1b[2J"
QUICK = ["--runs", "3", "--warmup", "0", "--threads", "1"]


def save_network():
    """The planted node has a thousand times the work of the others."""
    model = parse("""(float[N,8,32,32] x) => (float[N,8,32,32] y)
        <a: 64x8x1x1, b: 64x64x31x31, c: 8x64x1x1, g: 64, s: 64, m: 64, v: +64> {
        [widen] t = Conv(x, a) [norm] u = BatchNormalization(t, g, s, m, v) [active] r = Relu(u)
        [planted] p = Conv<pads=[15,15,15,15]>(r, b) [narrow] n = Conv(p, c) [last] y = Softmax(n) }""")
    onnx.save(model, "m.onnx")
    return model


def test_a_planted_slow_node_is_on_top(cli):
    save_network()
    report = cli.json("profile", "m.onnx", *QUICK)
    steps = report["steps"]
    assert (steps[0]["node"], report["runs"]) == ("planted", 3)
    assert steps[0]["operations"] == 2 * 64 * 64 * 31 * 31 * 32 * 32
    assert steps[0]["parameter_bytes"] == 4 * 64 * 64 * 31 * 31
    assert steps[0]["compute_share"] == pytest.approx(steps[0]["gflops"] / report["limits"]["gflops"])
    assert [step["ms"] for step in steps] == sorted((step["ms"] for step in steps), reverse=True)
    assert sum(step["share"] for step in steps) == pytest.approx(1)
    assert ["widen", "norm", "active"] in [step["origins"] for step in steps]
    lines = cli("profile", "m.onnx", *QUICK, "--top", "1").out.splitlines()
    assert lines[5].endswith("planted")
    assert "more steps" in lines[6]


@pytest.mark.parametrize(
    ("text", "multiply_adds"),
    [
        ("(float[2,3,5] x) => (float[2,3,7] y) <w: 5x7> { y = MatMul(x, w) }", 2 * 3 * 5 * 7),
        ("(float[1,4,6,6] x) => (float[1,4,4,4] y) <w: 4x1x3x3> { y = Conv<group=4>(x, w) }", 64 * 9),
        ("(float[1,4,6] x) => (float[1,2,8] y) <w: 4x2x3> { y = ConvTranspose(x, w) }", 24 * 6),
        (
            "(float[5,2,3] x) => (float[5,1,2,4] y) <w: 1x12x3, r: 1x12x4> "
            "{ y = GRU<hidden_size=4>(x, w, r) }",
            10 * 84,
        ),
        ("(float[1,2,5,8] x) => (float[1,2,5,8] y) { y = Attention(x, x, x) }", 2 * 5 * 5 * 16),
    ],
)
def test_operations_are_counted(cli, text, multiply_adds):
    onnx.save(parse(text, 23), "m.onnx")
    assert (
        sum(step["operations"] for step in cli.json("profile", "m.onnx", *QUICK)["steps"])
        == 2 * multiply_adds
    )


def test_a_loop_is_not_charged_for_its_body(cli):
    model = parse("""(float[256,256] x) => (float[256,256] y) <int64 n = {5}, bool on = {1}> {
        [loop] y = Loop<body = b (int64 i, bool go, float[256,256] p) => (bool go, float[256,256] q)
        { [inner] q = MatMul(p, p) }>(n, on, x) }""")
    onnx.save(model, "m.onnx")
    report = cli.json("profile", "m.onnx", "--runs", "1")
    steps = {step["node"]: step for step in report["steps"]}
    assert (steps["inner"]["calls"], steps["inner"]["depth"], steps["loop"]["calls"]) == (5, 1, 1)
    assert steps["loop"]["ms"] + steps["inner"]["ms"] == pytest.approx(report["timeline"][-1][2])


def test_counters_get_columns(cli):
    save_network()
    Path("perf.json").write_text(
        json.dumps({"perf::PERF_COUNT_SW_TASK_CLOCK": "cpu_ns", "NONSENSE": "never"})
    )
    outcome = cli("profile", "m.onnx", *QUICK, "--counters", "perf.json")
    if "TASK_CLOCK" in outcome.err and "libpfm4" not in outcome.err.split("TASK_CLOCK")[1].split(";")[0]:
        pytest.skip("this machine refuses perf_event_open")
    assert (outcome.status, len(outcome.err.splitlines())) == (0, 1)
    assert ("cpu_ns" in outcome.out, "never" in outcome.out) == (True, False)


def write_page(cli):
    model = save_network()
    model.graph.node[3].name = HOSTILE
    onnx.save(model, "m.onnx")
    assert "\x1b" not in cli("profile", "m.onnx", *QUICK, "--html", "page.html").out
    return Path("page.html").read_text()


def test_the_page_is_self_contained(cli):
    page = write_page(cli)
    assert not re.search(r"https?:|<img|<link|<!--", page)
    report = json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])
    assert report["steps"][0]["node"] == HOSTILE


@pytest.mark.slow
def test_the_page_in_chromium(cli, tmp_path):
    probe = """<script>
        const column = i => [...document.querySelectorAll("#rows tr")]
            .map(row => row.children[i].textContent);
        const heads = [...document.querySelectorAll("th button")];
        const seen = {nodes: column(heads.length - 1), times: column(0)};
        heads[0].click(); seen.rising = column(0);
        heads.at(-2).click(); seen.kernels = column(heads.length - 2);
        document.querySelector("#roofline circle").dispatchEvent(new Event("click"));
        seen.chosen = document.querySelector("tr.chosen").lastChild.textContent;
        for (const query of ["#timeline rect", "#roofline circle", "img"])
            seen[query] = document.querySelectorAll(query).length;
        seen.isDrawn = [...document.querySelectorAll("svg")].every(svg => !svg.innerHTML.includes("NaN"));
        document.body.textContent = JSON.stringify(seen);
    </script>"""
    Path("probe.html").write_text(write_page(cli) + probe)
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={tmp_path}/browser",
        "--dump-dom",
        (tmp_path / "probe.html").as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert "<title>Profile of m.onnx</title>" in dom
    assert seen["nodes"][0] == seen["chosen"] == HOSTILE
    assert seen["rising"] == seen["times"][::-1]
    assert seen["kernels"] == sorted(seen["kernels"])
    assert (seen["#timeline rect"], seen["#roofline circle"], seen["img"]) == (len(seen["nodes"]), 3, 0)
    assert seen["isDrawn"]
