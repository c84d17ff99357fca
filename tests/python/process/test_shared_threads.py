"""Sessions with use_per_session_threads = False share one pool."""

import sys

import numpy as np
import onnx
import pytest

from interpreter import succeeds
from models import node_model


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_sessions_share_the_threads_of_the_global_pool(tmp_path):
    model, _ = node_model("Exp", [np.zeros(10**6, np.float32)])
    onnx.save(model, tmp_path / "m.onnx")
    succeeds(f"""if True:
        import os, pickle, numpy, sardonyx

        def new_threads(session):
            assert (session.run(None, {{"in0": numpy.zeros(10**6, "float32")}})[0] == 1).all()
            sessions.append(session)
            counts.append(len(os.listdir("/proc/self/task")))
            return counts[-1] - counts[-2]

        def load(is_own):
            options = sardonyx.SessionOptions(intra_op_num_threads=2, use_per_session_threads=is_own)
            return sardonyx.InferenceSession({str(tmp_path / "m.onnx")!r}, options)

        sessions, counts = [], [len(os.listdir("/proc/self/task"))]
        sardonyx.set_global_thread_pool_sizes(4)
        assert [new_threads(load(is_own)) for is_own in (False, False, True)] == [3, 0, 1]
        assert new_threads(pickle.loads(pickle.dumps(sessions[0]))) == 0
        sardonyx.set_global_thread_pool_sizes(intra_op_num_threads=3, inter_op_num_threads=1)
        assert [new_threads(session) for session in (sessions[0], load(False))] == [0, 2]""")
