"""A GPU that does not work is found out before a model is loaded on it."""

import numpy as np
import pytest

import sardonyx
from models import assert_same, node_model, normal
from on_gpu import CUDA, load_on_gpu
from sardonyx._tooling.internals import gpu_self_test

MODEL, FEEDS = node_model("Tanh", [normal(0, 2, 8)])
# In the order of gpu::Job.
FIRST_CHECK_OF_EACH_JOB = [
    "activation",
    "straight chain",
    "elementwise",
    "copy",
    "transposition",
    "gather",
    "softmax",
    "layer norm",
    "group norm",
    "reduction",
    "pooling",
    "depthwise",
    "resize",
    "plain convolution",
    "plain product",
    "attention in float32",
    "tiles",
]


def test_a_sound_gpu_passes():
    result = gpu_self_test()
    assert result["failure"] == ""
    assert result["gpu"]
    assert result["capability"] >= 75
    assert {*FIRST_CHECK_OF_EACH_JOB, "cuDNN in float16", "cuBLASLt in float32"} <= set(result["checks"])


def test_it_runs_every_kind_of_kernel_and_only_once(new_emulator):
    load_on_gpu(MODEL)
    assert new_emulator.get("job_kinds") == len(FIRST_CHECK_OF_EACH_JOB)
    assert new_emulator.get("launched_jobs") == 2 ** len(FIRST_CHECK_OF_EACH_JOB) - 1
    for kind in ("fused_calls", "channels_first_calls", "narrow_attentions", "replays"):
        assert new_emulator.get(kind) > 0
    assert new_emulator.count(lambda: load_on_gpu(MODEL), "launches") == {"launches": 0}


@pytest.mark.parametrize(("job", "check"), list(enumerate(FIRST_CHECK_OF_EACH_JOB)))
def test_a_wrong_number_names_its_kernel(job, check, new_emulator):
    new_emulator.set("spoilt_job", job)
    assert gpu_self_test()["failure"].startswith(f"the check '{check}' gave")


@pytest.mark.parametrize(
    ("fault", "value", "reason"),
    [
        ("refuses_launches", 1, "no kernel image is available"),
        ("has_crashed", 1, "a kernel has crashed"),
        ("spoils_libraries", 1, "the check 'cuDNN in float32' gave .* instead of"),
        ("spoils_replays", 1, "when it was run again"),
        ("refusal", 2, "the library refused the check"),
        ("late_refusals", 3, "the library refused the check .* refuses its candidate 2"),
        ("fails_planning", 1, "the library refused the check .* cannot start"),
    ],
)
def test_a_failure_gives_one_warning_and_the_cpu_or_an_error(fault, value, reason, new_emulator):
    new_emulator.set(fault, value)
    message = rf"GPU 0 \(Emulator\) failed its self-test: .*{reason}"
    with pytest.warns(UserWarning, match=rf"{message}.*\. The model runs on the CPU") as caught:
        session = sardonyx.InferenceSession(MODEL, providers=[CUDA])
    assert (len(caught), session.get_providers()) == (1, ["CPUExecutionProvider"])
    assert_same(session.run(None, FEEDS), [np.tanh(*FEEDS.values())])
    # A GPU that has been wrong once is not trusted again.
    new_emulator.set(fault, 0)
    with pytest.raises(sardonyx.EPFail, match=message):
        load_on_gpu(MODEL)
    assert CUDA not in sardonyx.get_available_providers()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("fault", ["refuses_recording", "late_refusals", "refusal", "works_badly"])
def test_what_only_costs_time_is_no_failure(fault, new_emulator):
    new_emulator.set(fault, 1)
    assert load_on_gpu(MODEL).get_providers()[0] == CUDA


def test_a_gpu_that_was_full_is_tried_again(new_emulator):
    new_emulator.set("capacity", 1000)
    with pytest.raises(sardonyx.EPFail, match="out of memory"):
        load_on_gpu(MODEL)
    new_emulator.set("capacity", 1 << 30)
    assert gpu_self_test()["failure"] == ""


def test_a_t4_is_spared_bfloat16(new_emulator):
    new_emulator.set("capability", 75)
    with pytest.warns(UserWarning, match="no bfloat16 arithmetic, so it works in fp32"):
        session = load_on_gpu(MODEL, precision="bf16")
    assert session.get_provider_options()[CUDA]["precision"] == "fp32"
    assert "attention in bfloat16" not in gpu_self_test()["checks"]
