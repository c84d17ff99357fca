"""The deadline, the verdicts and the report of `make gpu-check`, with shell commands for steps."""

import fcntl
import itertools
import sys
from pathlib import Path

import pytest

from gpu_checks.plan import SECONDS, STAGES, Plan
from gpu_checks.report import SUMMARY_CHARACTERS, Report
from gpu_checks.runner import KEPT_BYTES, Runner
from gpu_checks.steps import Stage, Step

HANG = "touch hangs; exec sleep 600"


@pytest.fixture(autouse=True)
def in_a_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def shell(name, script, **fields):
    return Step(name, ["sh", "-c", script], **fields)


def clock_that_runs_during_a_hang():
    """It stands still for everything else, so a busy machine changes nothing."""
    seconds = 0

    def clock():
        nonlocal seconds
        seconds += Path("hangs").exists()
        return seconds

    return clock


def run(*stages, jobs=4, seconds=1000):
    report = Report(Path("report"), "The check", list(stages))
    clock = clock_that_runs_during_a_hang()
    runner = Runner(report, jobs, seconds, clock)
    for stage in stages:
        runner.run(stage)
    assert clock() <= seconds
    assert Path("report/summary.txt").read_text() == report.summary()
    return report


def verdicts(report):
    """The table's lines, without their times."""
    table = report.summary().split("\n\n")[-1].splitlines()[:-1]
    return [f"{line[:9].strip()} {line[18:]}" for line in table]


def test_each_way_of_ending_has_its_verdict():
    steps = [
        shell("good", "echo '* a finding'; echo chatter"),
        shell("bad", "echo the cause >&2; exit 3"),
        shell("crash", "ulimit -c 0; kill -SEGV $$"),
        Step("absent", ["no-such-program"]),
        shell("after bad", "touch ran", needs=["good", "bad"]),
        shell("after good", 'test "$WORD" = given', needs=["good"], environment={"WORD": "given"}),
    ]
    report = run(Stage("all", steps))
    assert verdicts(report) == [
        "passed good",
        "FAILED bad: exit status 3",
        "CRASHED crash: Segmentation fault",
        "FAILED absent: no-such-program cannot be started: No such file or directory",
        "NOT RUN after bad: it needs 'bad'",
        "passed after good",
    ]
    assert report.summary().startswith("== bad ended with:\nthe cause\n\na finding\n\n")
    assert report.summary().endswith("The check has NOT PASSED: 2 of 6 steps passed.\n")
    assert (report.is_success(), Path("ran").exists()) == (False, False)


def test_a_serial_stage_runs_one_step_at_a_time_and_another_runs_several():
    alone = [shell(name, f"mkdir busy && sleep 0.05 && echo {name} >> order && rmdir busy") for name in "abc"]
    together = [shell("reader", "cat pipe"), shell("writer", "echo > pipe")]
    pipe = shell("pipe", "mkfifo pipe")
    report = run(Stage("alone", [*alone, pipe], is_serial=True), Stage("together", together))
    assert (report.is_success(), Path("order").read_text()) == (True, "a\nb\nc\n")
    assert report.summary().endswith("The check passed: 6 of 6 steps passed.\n")


def test_a_hang_costs_only_its_step_and_leaves_no_process():
    stubborn = f"trap '' INT; exec 9> lock; flock 9; sleep 600 & echo so far; {HANG}"
    report = run(Stage("all", [shell("hang", stubborn, seconds=5), shell("next", "true")], is_serial=True))
    assert verdicts(report) == ["STOPPED hang: it seems to hang", "passed next"]
    assert "so far" in Path("report/all.log").read_text()
    with open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)


def test_the_deadline_stops_a_step_and_keeps_what_was_found():
    first = Stage("first", [shell("early", "echo '* 1.5 ms'")])
    second = Stage("second", [shell("endless", f"trap '' INT; {HANG}"), shell("queued", "touch ran")])
    report = run(first, second, Stage("third", [shell("late", "touch ran")]), jobs=1, seconds=20)
    assert verdicts(report) == [
        "passed early",
        "STOPPED endless: the check had to end",
        "NOT RUN queued: the check had to end",
        "NOT RUN late: the check had to end",
    ]
    assert (report.summary().startswith("1.5 ms\n"), Path("ran").exists()) == (True, False)


def test_an_interrupted_step_has_its_last_word_but_does_not_pass():
    script = "trap 'echo last word; exit 0' INT; touch ready; while :; do sleep 0.01; done"
    stage = Stage("all", [shell("polite", script)])
    report = Report(Path("report"), "The check", [stage])

    def clock():
        if Path("ready").exists():
            Path("ready").unlink()
            runner.stop()
        return 0

    runner = Runner(report, 1, 1000, clock)
    runner.run(stage)
    assert verdicts(report) == ["STOPPED polite: the check had to end"]
    assert "last word" in report.summary()


def test_the_report_is_on_disk_before_the_check_ends():
    run(Stage("one", [shell("old", "echo stale")]))
    run(Stage("one", [shell("a", "echo '* found'")]), Stage("two", [shell("b", "cp -r report seen")]))
    assert sorted(path.name for path in Path("seen").iterdir()) == ["one.log", "summary.txt", "two.log"]
    assert Path("seen/one.log").read_text().splitlines()[1:] == [
        "$ sh -c 'echo '\"'\"'* found'\"'\"''",
        "* found",
        "",
    ]
    assert Path("seen/summary.txt").read_text().splitlines()[-2:] == [
        "not ended         b",
        "The check has NOT PASSED: 1 of 2 steps passed.",
    ]


def test_floods_of_output_leave_the_summary_short_and_whole():
    flood = "echo first; yes $(seq 30) | head -c 900000; printf '\\377 last'; exit 1"
    steps = [shell("timing", "echo '* 1.5 ms'"), *(shell(f"flood {i}", flood) for i in range(10))]
    report = run(Stage("all", steps), jobs=1)
    assert len(report.summary()) <= SUMMARY_CHARACTERS
    assert (len(verdicts(report)), "1.5 ms" in report.summary()) == (11, True)
    log = Path("report/all.log").read_text()
    assert (log.count("\nfirst\n"), log.count("\ufffd last")) == (10, 10)
    assert len(log) < 21 * KEPT_BYTES


@pytest.mark.parametrize("is_rehearsal", [False, True])
@pytest.mark.parametrize("chosen", [STAGES, ["sanitizers"], ["timings", "resnet"]])
def test_a_plan_has_all_that_its_steps_need(chosen, is_rehearsal):
    stages = Plan(Path("build"), Path("models"), 16, SECONDS, is_rehearsal).stages(chosen, [])
    assert [stage.name for stage in stages] == ["build", "self-test", *sorted(chosen, key=STAGES.index)]
    earlier = set()
    for step in itertools.chain.from_iterable(stage.steps for stage in stages):
        assert set(step.needs) <= earlier
        assert step.name not in earlier
        earlier.add(step.name)
        for path in (part for part in step.command if str(part).startswith("tests/")):
            assert (Path(__file__).parents[3] / path).exists()
    programs = {step.command[0] for step in stages[-1].steps}
    is_sanitized = "sanitizers" in chosen and not is_rehearsal
    assert programs == {"compute-sanitizer" if is_sanitized else sys.executable}
