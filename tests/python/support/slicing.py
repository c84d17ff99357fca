"""Runs a batch in slices and whole, to compare the two."""

import re

import numpy as np

import sardonyx
from models import Level


def load_slicing(model, megabytes, level=Level.ORT_ENABLE_ALL, threads=1, options=None):
    """The session logs what becomes of each big batch."""
    options = options or sardonyx.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, threads
    options.log_severity_level = 1
    options.add_session_config_entry("sardonyx.slice_megabytes", str(megabytes))
    return sardonyx.InferenceSession(model, options)


def verdict(capfd):
    """The last one in the log, or "" if no batch was big."""
    return ["", *re.findall(r"A batch of \d+ (.*)\.", capfd.readouterr().err)][-1]


def checked_verdict(capfd, model, feeds, megabytes=0, **settings):
    """Asserts that the results have the bits of the whole batch. By default each slice has one sample."""
    expected = load_slicing(model, 1e9, **settings).run(None, feeds)
    assert verdict(capfd) == ""
    actual = load_slicing(model, megabytes, **settings).run(None, feeds)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)
    return verdict(capfd)
