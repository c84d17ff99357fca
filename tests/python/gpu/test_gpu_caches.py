"""A decoder's attention runs on the device, and its caches are written on the host."""

import numpy as np
import pytest

from microsoft import MICROSOFT
from models import assert_same, node_model, normal, run
from on_gpu import load_on_gpu


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("attributes", [{}, {"sliding_window_cache": 1, "local_window_size": 6}])
def test_group_query_attention_with_a_shared_buffer(dtype, attributes):
    caches = [normal(seed, 1, 2, 6, 16, dtype=dtype) for seed in (1, 2)]
    angles = [normal(seed, 9, 8, dtype=dtype) / 2 for seed in (3, 4)]
    total = 8 if attributes else 6
    inputs = [normal(0, 1, 2, 128, dtype=dtype), None, None, *caches, np.int32([total - 1]), np.int32(total)]
    arguments = MICROSOFT | attributes | {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1}
    model, feeds = node_model("GroupQueryAttention", [*inputs, *angles], outputs=3, **arguments)
    expected = run(model, feeds)
    session = load_on_gpu(model)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("out0")
    for name, cache in zip(["out1", "out2"], caches, strict=True):
        binding.bind_output(name, "cpu", 0, dtype, cache.shape, cache.ctypes.data)
    session.run_with_iobinding(binding)
    assert_same([binding.copy_outputs_to_cpu()[0], *caches], expected, 1e-2, 1e-2)
    assert "Region" in [step["op_type"] for step in session._profile_steps(feeds)]
