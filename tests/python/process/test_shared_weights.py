"""Sessions of one process hold the weights that they have in common once."""

from concurrent.futures import ThreadPoolExecutor

import onnx

from formulas import formula_model
from interpreter import succeeds
from models import assert_same, ints, load, normal

FEEDS = {"ids": ints(0, 5, 255)}
TEXT = "e = Gather(table, ids)  y = MatMul(e, w)"


def test_further_sessions_add_no_weights(tmp_path):
    """The table and the packed matrix take 17 MB each."""
    weights = {"table": normal(0, 2048, 2048), "w": normal(1, 2048, 2048)}
    onnx.save(formula_model(TEXT, FEEDS, weights), tmp_path / "model.onnx")
    code = f"""import re, sardonyx
sessions = []
for _ in range(5):
    sessions.append(sardonyx.InferenceSession({str(tmp_path / "model.onnx")!r}))
    print(re.search(r"RssAnon:\\s*(\\d+) kB", open("/proc/self/status").read())[1])"""
    kilobytes = [int(line) for line in succeeds(code).stdout.split()]
    assert kilobytes[-1] - kilobytes[0] < 17_000


def test_sessions_that_come_and_go_keep_their_own_weights():
    def serve(seed):
        # The models differ in one element, far into the matrix.
        weights = {"table": normal(0, 256, 128), "w": normal(1, 128, 256)}
        weights["w"][-1, -1] = seed % 3
        model = formula_model(TEXT, FEEDS, weights)
        first, second = load(model), load(model)
        del first
        assert_same(second.run(None, FEEDS), [weights["table"][FEEDS["ids"]] @ weights["w"]], atol=1e-4)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, range(24)))
