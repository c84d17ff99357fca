"""Seeds for the fuzzer: small models whose inputs have their feeds as default values.

`python tests/python/support/fuzz_seeds.py FOLDER` runs the tests that build models, and keeps those.
"""

import collections
import hashlib
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import sardonyx

MOST_BYTES = 24_000
MOST_OF_A_KIND = 3
# The bits of the version are options: see tests/fuzz/targets.cc.
VERSIONS = [0, 1, 4, 2, 0, 5, 8, 16]
TESTS = [
    "ops",
    "passes",
    "cpu",
    "optimizer/test_passes.py",
    "file/test_functions.py",
    "conformance/test_node_cases.py",
    "conformance/test_random_graphs.py",
    "api/test_values.py",
]


class Seeds:
    def __init__(self, folder):
        self.folder = folder
        self.counts = collections.Counter()
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, content, feeds):
        arrays = {name: feed for name, feed in feeds.items() if isinstance(feed, np.ndarray)}
        if len(content) + sum(array.nbytes for array in arrays.values()) > MOST_BYTES:
            return
        model = onnx.ModelProto.FromString(content)
        kind = frozenset(
            (node.op_type, len(node.input), *(each.name + str(each.s) for each in node.attribute))
            for node in model.graph.node
        )
        if self.counts[kind] == MOST_OF_A_KIND:
            return
        self.counts[kind] += 1
        for name in sorted(arrays.keys() - {tensor.name for tensor in model.graph.initializer}):
            model.graph.initializer.append(numpy_helper.from_array(arrays[name], name))
        model.ir_version = max(model.ir_version, 4)
        model.model_version = VERSIONS[self.counts.total() % len(VERSIONS)]
        content = model.SerializeToString()
        (self.folder / hashlib.sha1(content).hexdigest()).write_bytes(content)


def record_sessions(seeds):
    class RecordedSession(sardonyx.InferenceSession):
        def __init__(self, model, *arguments, **keywords):
            super().__init__(model, *arguments, **keywords)
            self.unrecorded = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model

        def run(self, output_names, input_feed, run_options=None):
            outputs = super().run(output_names, input_feed, run_options)
            if isinstance(self.unrecorded, bytes):
                seeds.add(self.unrecorded, input_feed)
                self.unrecorded = None
            return outputs

    sardonyx.InferenceSession = RecordedSession


if __name__ == "__main__":
    record_sessions(Seeds(Path(sys.argv[1])))
    sys.exit(pytest.main(["-q", *(str(Path(__file__).parents[1] / name) for name in TESTS)]))
