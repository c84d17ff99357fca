"""What earlier runs left can be given back. benchmarks/tenancy.py measures how much that is."""

import pytest

import sardonyx
from formulas import formula_model
from models import assert_same, load, normal


@pytest.mark.parametrize("text", ["y = Neg(x)", "n = Neg(x)  all = Equal(x, x)  y = Compress(n, all)"])
@pytest.mark.parametrize("by_option", [False, True])
def test_the_memory_of_an_output_is_reused_until_it_is_released(by_option, text):
    feeds = {"x": normal(0, 1 << 20)}
    session = load(formula_model(text, feeds))
    options = sardonyx.RunOptions()
    if by_option:
        options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")

    def is_mapped(address):
        with open("/proc/self/maps") as maps:
            spans = [[int(end, 16) for end in line.split()[0].split("-")] for line in maps]
        return any(begin <= address < end for begin, end in spans)

    address = session.run(None, feeds)[0].ctypes.data
    assert is_mapped(address)
    (kept,) = session.run(None, feeds, options)
    assert kept.ctypes.data == address
    if not by_option:
        session.release_memory()
    assert_same(kept, -feeds["x"])
    del kept
    assert not is_mapped(address)
    assert_same(session.run(None, feeds), [-feeds["x"]])
