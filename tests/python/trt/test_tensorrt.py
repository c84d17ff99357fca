"""TensorrtExecutionProvider, on mocks of NVIDIA's packages."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from mock_cuda import Cuda, Status
from mock_tensorrt import Tensorrt

import sardonyx
from formulas import formula_model
from models import assert_same, ints, normal, run

pytestmark = pytest.mark.filterwarnings("error")

TRT, CPU = "TensorrtExecutionProvider", "CPUExecutionProvider"
FEEDS = {"x": normal(0, 2, 4)}
LAYER = "a = MatMul(x, w) y = Relu(a)"
STATIC = formula_model(LAYER, FEEDS, {"w": normal(1, 4, 3)})
DYNAMIC = formula_model(LAYER, FEEDS, {"w": normal(1, 4, 3)}, symbols={2: "batch"})
RESHAPE = formula_model("y = Reshape(x, to)", FEEDS | {"to": ints(4, 2)})
# As in a language model, the mask is as long as the past and the new tokens together.
DECODER = formula_model(
    "present = Concat<axis = 1>(past, new) y = Mul(present, mask)",
    {"past": normal(0, 1, 2), "new": normal(0, 1, 3), "mask": normal(0, 1, 5)},
    symbols={2: "past", 3: "new", 5: "total"},
)
PROFILE = {
    "trt_profile_min_shapes": "x:1x4",
    "trt_profile_opt_shapes": "x:2x4",
    "trt_profile_max_shapes": "x:8x4",
}


@pytest.fixture(autouse=True)
def trt(monkeypatch, tmp_path):
    mock = Tensorrt(Cuda())
    monkeypatch.setitem(sys.modules, "tensorrt", mock)
    monkeypatch.setitem(sys.modules, "cuda.bindings.runtime", mock.cuda)
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", mock.cuda.driver)
    monkeypatch.chdir(tmp_path)
    return mock


def load(model=STATIC, enable_fallback=False, **options):
    return sardonyx.InferenceSession(model, providers=[(TRT, options)], enable_fallback=enable_fallback)


def check(session, model=STATIC, feeds=FEEDS, tolerance=1e-5):
    assert_same(session.run(None, feeds), run(model, feeds), tolerance, tolerance)


def batch(size):
    return {"x": normal(size, size, 4)}


def batch_ranges(trt):
    return [[shape[0] for shape in plan.ranges["x"]] for plan in trt.builds]


def test_a_static_model_is_built_once_on_loading(trt):
    session = load()
    assert [(plan.ranges, plan.flags) for plan in trt.builds] == [({}, set())]
    check(session)
    check(session, feeds={"x": normal(5, 4, 2).T})
    assert (len(trt.builds), len(trt.contexts), session.get_providers()) == (1, 1, [TRT, CPU])
    assert list(Path().iterdir()) == []
    on_cpu = sardonyx.InferenceSession(STATIC)
    for method in ("get_inputs", "get_outputs", "get_modelmeta"):
        assert getattr(session, method)() == getattr(on_cpu, method)()


def test_it_is_listed_when_it_is_usable(trt):
    assert (sardonyx.get_available_providers()[0], sardonyx.get_device()) == (TRT, "GPU")
    assert TRT not in sardonyx._core.available_providers()


def test_importing_sardonyx_leaves_nvidias_packages_alone(tmp_path):
    (tmp_path / "tensorrt.py").write_text("raise SystemExit(3)")
    code = "import sardonyx; print('imported'); sardonyx.get_available_providers()"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("imported\n", 3)


def assert_yields(reason, model=STATIC, feeds=FEEDS, **options):
    with pytest.warns(UserWarning, match=f"'{TRT}' cannot be used: .*{reason}.* runs on the CPU") as caught:
        session = load(model, True, **options)
    assert [warning.filename for warning in caught] == [__file__]
    assert session.get_provider_options() == {CPU: {}}
    check(session, model, feeds)
    with pytest.raises(sardonyx.EPFail, match=reason):
        load(model, **options)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda trt: sys.modules.update(tensorrt=None), r"package tensorrt .*sardonyx\[tensorrt\]"),
        (lambda trt: sys.modules.update({"cuda.bindings.runtime": None}), "package cuda-bindings"),
        (lambda trt: setattr(trt, "__version__", "10.8"), "TensorRT 11 or newer.*10.8"),
        (lambda trt: trt.cuda.failures.update(cudaGetDeviceCount=Status(35)), "no NVIDIA driver"),
        (lambda trt: trt.cuda.failures.update(cudaGetDeviceCount=Status(100)), "finds no GPU"),
        (lambda trt: setattr(trt.cuda.gpus[0], "major", 6), r"Mock \(compute capability 6.0\) is too old"),
    ],
)
def test_a_machine_without_it(trt, spoil, reason):
    spoil(trt)
    assert TRT not in sardonyx.get_available_providers()
    assert_yields(reason)


def test_a_model_that_it_cannot_take(trt):
    assert_yields("device_id is 2, but the number of GPUs is 2", device_id=2)
    doubles = {"x": np.float64([1])}
    assert_yields(r"'x', tensor\(double\)", formula_model("y = Neg(x)", doubles), doubles)
    assert_yields(
        "'x' is both an input and an output", formula_model("y = Neg(x)", FEEDS, outputs=("y", "x"))
    )
    trt.failing = {"build"}
    assert_yields("cannot build an engine: Error Code 4: no build today")
    trt.failing = {"context"}
    assert_yields("cannot make a context")
    trt.unsupported = {"Neg"}
    assert_yields("'flip': No importer for Neg", formula_model("[flip] y = Neg(x)", FEEDS, symbols={2: "n"}))


def test_a_bad_model_gives_the_usual_error():
    with pytest.raises(sardonyx.NoSuchFile):
        load("absent.onnx", True)
    with pytest.raises(sardonyx.InvalidGraph, match="MatMul"):
        load(formula_model(LAYER, FEEDS, {"w": normal(1, 5, 3)}), True)


def test_its_place_among_the_providers(trt):
    with pytest.warns(UserWarning, match=f"not used, since '{CPU}' comes before it"):
        assert sardonyx.InferenceSession(STATIC, providers=[CPU, TRT]).get_providers() == [CPU]
    assert sardonyx.InferenceSession(STATIC).get_providers() == [CPU]
    assert not trt.builds
    with pytest.warns(UserWarning, match="'Abacus' cannot be used") as caught:
        assert sardonyx.InferenceSession(STATIC, providers=["Abacus", TRT, TRT]).get_providers() == [TRT, CPU]
    assert "runs on the CPU" not in str(caught[0].message)


def test_options_are_reported():
    given = {"trt_fp16_enable": True, "trt_engine_cache_enable": "false", "trt_timing_cache_enable": 1}
    with pytest.warns(UserWarning, match="the option 'trt_dla_core'"):
        session = load(DYNAMIC, **given, **PROFILE, trt_engine_cache_path=Path("kept"), trt_dla_core=0)
    assert session.get_provider_options()[TRT] == PROFILE | {
        "device_id": "0",
        "trt_fp16_enable": "1",
        "trt_engine_cache_enable": "0",
        "trt_engine_cache_path": "kept",
        "trt_timing_cache_enable": "1",
        "trt_timing_cache_path": "",
        "trt_detailed_build_log": "0",
    }


@pytest.mark.parametrize(
    ("option", "value", "problem"),
    [
        ("trt_fp16_enable", "yes", "must be True, False"),
        ("device_id", -1, "whole number"),
        ("trt_engine_cache_path", "a\0b", "must be a path"),
        ("trt_profile_min_shapes", "1x4", "must look like"),
        ("trt_profile_min_shapes", "x:1x4,x:2x4", "twice"),
        ("trt_profile_min_shapes", "z:1x4", "names 'z'"),
        ("trt_profile_min_shapes", "x:-1x4", "whose shape is"),
        ("trt_profile_max_shapes", "x:8x5", "whose shape is"),
        ("trt_profile_max_shapes", "x:8", "whose shape is"),
        ("trt_profile_max_shapes", "", "lacks"),
        ("trt_profile_opt_shapes", "x:9x4", "must lie between"),
    ],
)
def test_a_bad_option_is_an_error(option, value, problem):
    with pytest.raises(sardonyx.InvalidArgument, match=f"'{option}' of {TRT} .*{problem}"):
        load(DYNAMIC, True, **PROFILE | {option: value})


def test_fp16_lowers_the_model(trt):
    check(load(trt_fp16_enable=True), tolerance=1e-2)
    load()
    types = [plan.model.graph.initializer[0].data_type for plan in trt.builds]
    assert types == [onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT]


def test_the_build_log(capsys):
    load()
    assert capsys.readouterr().err == ""
    load(trt_detailed_build_log=True)
    assert capsys.readouterr().err == "[TensorRT VERBOSE] Timing a tactic\n"


def test_another_device_leaves_the_threads_own(trt):
    trt.cuda.cudaSetDevice(0)
    check(load(device_id=1))
    assert (trt.contexts, trt.cuda.use()) == ([1], 0)


def test_no_context_is_made_on_another_device(trt):
    sessions = [load(device_id=1), load(DYNAMIC, device_id=1)]
    for size in (1, 900):
        check(sessions[1], DYNAMIC, batch(size))
    trt.failing = {"run"}
    with pytest.raises(sardonyx.RuntimeException, match="no run today"):
        sessions[0].run(None, FEEDS)
    sessions.clear()
    gc.collect()
    assert (trt.cuda.blocks, trt.cuda.in_use, trt.cuda.driver.cuCtxGetCurrent()[1]) == ({}, {1}, None)


def test_a_process_that_has_lost_the_driver(trt):
    session = load()
    trt.cuda.driver.status = trt.cuda.driver.CUresult.CUDA_ERROR_NOT_INITIALIZED
    with pytest.raises(sardonyx.RuntimeException, match="cuCtxGetCurrent failed with CUDA_ERROR_NOT_INIT"):
        session.run(None, FEEDS)
    trt.cuda.driver.status = trt.cuda.driver.CUresult.CUDA_SUCCESS
    check(session)


def test_a_dynamic_model_widens_its_profile(trt):
    session = load(DYNAMIC)
    assert not trt.builds
    for size in (3, 3, 6, 12, 0, 5):
        check(session, DYNAMIC, batch(size))
    assert (batch_ranges(trt), trt.parses) == ([[3, 3, 3], [3, 6, 12], [0, 0, 12]], 1)


def test_a_shrinking_batch_causes_few_builds(trt):
    session = load(DYNAMIC)
    for size in range(16, 0, -1):
        check(session, DYNAMIC, batch(size))
    assert batch_ranges(trt) == [[16, 16, 16], [8, 15, 30], [4, 7, 30], [2, 3, 30], [1, 1, 30]]


def test_a_growing_cache_causes_few_builds_and_each_is_tuned_for_a_real_feed(trt):
    session = load(DECODER)
    for past, new in [(0, 8), *((past, 1) for past in range(8, 70))]:
        feeds = {"past": normal(0, 1, past), "new": normal(1, 1, new), "mask": normal(2, 1, past + new)}
        assert_same(session.run(None, feeds), [np.hstack([feeds["past"], feeds["new"]]) * feeds["mask"]])
    best = [[plan.ranges[name][1][1] for name in ("past", "new", "mask")] for plan in trt.builds]
    assert best == [[0, 8, 8], [8, 1, 9], [17, 1, 18], [35, 1, 36]]


def test_an_optimum_that_the_model_cannot_run_is_refused():
    with pytest.raises(sardonyx.EPFail, match=r"kOPT values .* violate shape constraints"):
        load(DECODER, **dict.fromkeys(PROFILE, "past:1x8,new:1x8,mask:1x9"))


def test_an_engine_has_no_room_to_grow_if_that_would_not_fit(trt):
    session = load(DYNAMIC)
    trt.longest = 7
    for size in (2, 6):
        check(session, DYNAMIC, batch(size))
    assert batch_ranges(trt) == [[2, 2, 2], [2, 6, 6]]
    with pytest.raises(sardonyx.EPFail) as caught:
        session.run(None, batch(8))
    assert str(caught.value).count("OutOfMemory") == 1


def test_a_stated_profile_is_built_on_loading_and_never_widened(trt):
    session = load(DYNAMIC, True, **PROFILE)
    assert [plan.ranges for plan in trt.builds] == [{"x": ((1, 4), (2, 4), (8, 4))}]
    check(session, DYNAMIC, batch(8))
    with pytest.raises(sardonyx.InvalidArgument, match=r"'x' has the shape \[9, 4\].*\[1, 4\] to \[8, 4\]"):
        session.run(None, batch(9))
    assert len(trt.builds) == 1


def test_an_overridden_dimension_is_built_on_loading(trt):
    options = sardonyx.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 5)
    check(sardonyx.InferenceSession(DYNAMIC, options, [TRT]), DYNAMIC, batch(5))
    sardonyx.InferenceSession(DYNAMIC, options, [TRT])
    assert [plan.ranges for plan in trt.builds] == [{"x": ((5, 4),) * 3}] * 2


def test_an_input_that_is_a_shape(trt):
    session = load(RESHAPE)
    for shape in ((4, 2), (1, 8), (2, 4)):
        check(session, RESHAPE, FEEDS | {"to": ints(*shape)})
    assert [plan.ranges["to"] for plan in trt.builds] == [((4, 2),) * 3, ((1, 2), (1, 8), (4, 16))]
    check(load(RESHAPE, **dict.fromkeys(PROFILE, "to:-1x2")), RESHAPE, FEEDS | {"to": ints(-1, 2)})
    with pytest.raises(sardonyx.InvalidArgument, match="the 2 values of 'to'"):
        load(RESHAPE, **dict.fromkeys(PROFILE, "to:8"))


def test_outputs_that_depend_on_data_or_are_shapes():
    model = formula_model("y = NonZero(x) s = Shape(x)", FEEDS, outputs=("y", "s"))
    session = load(model)
    inputs = [{"x": np.float32(np.arange(8).reshape(2, 4) < count)} for count in (2, 0, 8)]
    results = [session.run(None, feeds) for feeds in inputs]
    assert_same(results, [run(model, feeds) for feeds in inputs])
    assert_same(session.run(["s", "s"], FEEDS), [ints(2, 4)] * 2)


def test_scalars_lists_and_narrow_floats():
    feeds = {"k": np.array(2, np.float32), "h": np.ones(2, ml_dtypes.bfloat16)}
    model = formula_model("y = Neg(k) z = Identity(h)", feeds, outputs=("y", "z"))
    session = load(model)
    for scalar in (2.0, np.float32([2])):
        check(session, model, feeds | {"k": scalar})


@pytest.mark.parametrize(
    "arguments",
    [
        (None, {}),
        (None, {"X": FEEDS["x"]}),
        (None, {"x": np.zeros((2, 4))}),
        (None, {"x": normal(0, 2, 5)}),
        (None, {"x": [["a"]]}),
        (None, [1]),
        (["z"], FEEDS),
        ("y", FEEDS),
        (None, FEEDS, "options"),
    ],
)
def test_bad_arguments_give_the_same_errors(arguments):
    with pytest.raises((sardonyx.Error, TypeError)) as on_cpu:
        sardonyx.InferenceSession(DYNAMIC).run(*arguments)
    with pytest.raises(on_cpu.type) as caught:
        load(DYNAMIC).run(*arguments)
    assert str(caught.value) == str(on_cpu.value)


def test_a_terminated_run():
    options = sardonyx.RunOptions()
    options.terminate = True
    with pytest.raises(sardonyx.Fail, match="terminate flag"):
        load().run(None, FEEDS, options)


def test_a_build_that_fails_in_a_run_yields_once(trt):
    session = load(DYNAMIC)
    trt.failing = {"build"}
    with pytest.raises(sardonyx.EPFail, match="no build today"):
        session.run(None, FEEDS)
    session.enable_fallback()
    with pytest.warns(UserWarning, match="no build today.*runs on the CPU") as caught:
        results = session.run(None, FEEDS)
    assert [warning.filename for warning in caught] == [__file__]
    assert_same(results, run(DYNAMIC, FEEDS))
    assert session.get_providers() == [CPU]
    check(session, DYNAMIC)


def test_feeds_that_no_provider_can_run_do_not_displace_it(trt):
    session = load(RESHAPE, True)
    with pytest.raises(sardonyx.Error, match="Reshape"):
        session.run(None, FEEDS | {"to": ints(3, 3)})
    assert session.get_providers() == [TRT, CPU]
    for shape in ((4, 2), (2, 4)):
        check(session, RESHAPE, FEEDS | {"to": ints(*shape)})
    with pytest.raises(sardonyx.RuntimeException, match="shapes do not agree: cannot reshape"):
        session.run(None, FEEDS | {"to": ints(3, 3)})


def test_external_data_from_memory_reaches_the_engine():
    model = onnx.ModelProto.FromString(STATIC.SerializeToString())
    onnx.save(model, "model.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    content = Path("w.bin").read_bytes()
    Path("w.bin").unlink()
    options = sardonyx.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["w.bin"], [content], [len(content)])
    check(sardonyx.InferenceSession("model.onnx", options, [TRT], enable_fallback=False))


def test_the_log_names_it_once(capsys):
    sardonyx.InferenceSession(STATIC, sardonyx.SessionOptions(log_severity_level=0, logid="mine"), [TRT])
    assert capsys.readouterr().err == f"[I:sardonyx:mine] A model is loaded on {TRT}.\n"


def test_feeding_an_initializer_yields():
    model = formula_model("y = Add(x, w)", FEEDS | {"w": normal(1, 4)}, {"w": normal(2, 4)})
    session = load(model, True)
    check(session, model)
    with pytest.warns(UserWarning, match=r"the feed overrides \['w'\]"):
        check(session, model, FEEDS | {"w": normal(3, 4)})


@pytest.mark.parametrize("function", ["cudaMemcpyAsync", "cudaStreamSynchronize", "cudaSetDevice"])
def test_a_cuda_error_is_raised_and_the_session_lives_on(trt, function):
    session = load()
    trt.cuda.failures[function] = Status.cudaErrorIllegalAddress
    with pytest.raises(sardonyx.RuntimeException, match=f"{function} failed on GPU 0 with cudaErrorIllegal"):
        session.run(None, FEEDS)
    trt.cuda.failures.clear()
    check(session)


def test_failures_inside_a_run(trt):
    session = load()
    trt.failing = {"run"}
    with pytest.raises(sardonyx.RuntimeException, match="cannot run the engine: Error Code 4"):
        session.run(None, FEEDS)
    trt.failing = set()
    trt.during_run = lambda: trt.cuda.failures.update(cudaMalloc=Status.cudaErrorMemoryAllocation)
    with pytest.raises(sardonyx.RuntimeException, match="GPU 0 is out of memory"):
        session.run(None, FEEDS)


def test_concurrent_runs_share_a_build_and_have_a_context_each(trt):
    session = load(DYNAMIC)
    trt.during_run = threading.Barrier(3, timeout=30).wait
    inputs = [{"x": normal(seed, 2, 4)} for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda feeds: session.run(None, feeds), inputs))
    assert_same(results, [run(DYNAMIC, feeds) for feeds in inputs])
    assert (len(trt.builds), len(trt.contexts)) == (1, 3)


def test_device_memory_is_given_back(trt):
    session = load(DYNAMIC)
    for size in (1, 900, 2):
        session.run(None, batch(size))
    assert (len(trt.cuda.blocks), len(trt.cuda.streams)) == (2, 1)
    del session
    gc.collect()
    assert (trt.cuda.blocks, trt.cuda.streams) == ({}, {})


CACHED = {"trt_engine_cache_enable": True, "trt_engine_cache_path": "deep/cache"}


def test_a_cached_engine_is_neither_parsed_nor_built(trt):
    load(**CACHED)
    check(load(**CACHED))
    assert (len(trt.builds), trt.parses) == (1, 1)
    assert [path.suffix for path in Path("deep/cache").iterdir()] == [".engine"]


def test_the_cache_is_keyed_by_model_options_gpu_and_version(trt):
    load(DYNAMIC, **CACHED, **PROFILE)
    load(DYNAMIC, **CACHED, **PROFILE | {"trt_profile_max_shapes": "x:9x4"})
    load(**CACHED)
    load(formula_model(LAYER, FEEDS, {"w": normal(2, 4, 3)}), **CACHED)
    load(**CACHED, trt_fp16_enable=True)
    trt.cuda.gpus[0].name = b"Another"
    load(**CACHED)
    trt.__version__ = "11.5.0"
    load(**CACHED)
    assert len(trt.builds) == len(list(Path("deep/cache").iterdir())) == 7


def test_a_cached_profile_is_widened_further(trt):
    for size in (2, 5, 3):
        check(load(DYNAMIC, **CACHED), DYNAMIC, batch(size))
    assert [plan.ranges["x"] for plan in trt.builds] == [((2, 4),) * 3, ((2, 4), (5, 4), (10, 4))]


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + b"?" + b[-8:]])
def test_a_damaged_cache_is_rebuilt(trt, damage):
    load(**CACHED, trt_timing_cache_enable=True)
    for path in Path("deep/cache").iterdir():
        path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        check(load(**CACHED, trt_timing_cache_enable=True))
    assert (len(trt.builds), trt.timings_given) == (2, [b"", b""])


def test_a_cached_engine_that_is_refused_is_rebuilt(trt):
    load(**CACHED)
    trt.failing = {"load"}
    check(load(**CACHED))
    assert len(trt.builds) == 2


def test_a_failed_write_warns_and_leaves_the_old_file(trt, monkeypatch):
    check(session := load(DYNAMIC, **CACHED), DYNAMIC)
    before = {path: path.read_bytes() for path in Path("deep/cache").iterdir()}

    def refuse(*paths):
        raise sardonyx.Fail("No space left")

    monkeypatch.setattr(sardonyx._core, "commit_files", refuse)
    with pytest.warns(UserWarning, match="cannot be written. No space left"):
        check(session, DYNAMIC, batch(7))
    assert {path: path.read_bytes() for path in Path("deep/cache").iterdir()} == before


def test_timings_are_shared_between_models(trt):
    for model, options in ((STATIC, {}), (DYNAMIC, PROFILE), (STATIC, {})):
        load(model, trt_timing_cache_enable=True, **options)
    trt.failing = {"timings"}
    load(trt_timing_cache_enable=True)
    assert trt.timings_given == [b"", b"+", b"++", b""]
    assert [path.suffix for path in Path().iterdir()] == [".timings"]


def test_set_providers_loads_again_or_changes_nothing(trt, monkeypatch, tmp_path):
    onnx.save(STATIC, "model.onnx")
    session = sardonyx.InferenceSession("model.onnx", enable_fallback=False)
    monkeypatch.chdir(tmp_path.parent)
    session.set_providers([TRT], [{"trt_fp16_enable": True}])
    assert (session.get_providers(), len(trt.builds)) == ([TRT, CPU], 1)
    trt.failing = {"build"}
    with pytest.raises(sardonyx.EPFail):
        session.set_providers([TRT])
    assert session.get_provider_options()[TRT]["trt_fp16_enable"] == "1"
    check(session, tolerance=1e-2)
    trt.failing = {"run"}
    session.set_providers([CPU])
    check(session)


def test_io_binding():
    session = load()
    [expected] = run(STATIC, FEEDS)
    binding = session.io_binding()
    binding.bind_cpu_input("x", FEEDS["x"])
    target = np.zeros((2, 3), np.float32)
    binding.bind_ortvalue_output("y", sardonyx.OrtValue.ortvalue_from_numpy(target))
    session.run_with_iobinding(binding)
    assert_same(target, expected)
    binding.bind_ortvalue_output("y", sardonyx.OrtValue.ortvalue_from_numpy(target.reshape(3, 2)))
    with pytest.raises(sardonyx.InvalidArgument, match=r"'y' is float32\[2, 3\].*\[3, 2\]"):
        session.run_with_iobinding(binding)
    [result] = session.run_with_ort_values(None, {"x": sardonyx.OrtValue.ortvalue_from_numpy(FEEDS["x"])})
    assert_same(result.numpy(), expected)
