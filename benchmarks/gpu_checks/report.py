"""The report's folder: a log for each stage, and a summary that is written again whenever a step ends."""

import shlex
from pathlib import Path

from .steps import Outcome, Stage, Step, Verdict

SUMMARY_CHARACTERS = 11_000
"""A remote run may keep only the end of what is printed, so the summary stays short."""
EXCERPT_CHARACTERS = 1500
FINDING = "* "


def state_finding(text: str) -> None:
    """For a step to call. The summary repeats this line."""
    print(FINDING + text, flush=True)


class Report:
    def __init__(self, folder: Path, title: str, stages: list[Stage]):
        self._folder, self._title = folder, title
        self._names = [step.name for stage in stages for step in stage.steps]
        self._outcomes: dict[str, Outcome] = {}
        folder.mkdir(parents=True, exist_ok=True)
        for stage in stages:
            self._log(stage).write_text("")
        self._write_summary()

    def has_passed(self, name: str) -> bool:
        return name in self._outcomes and self._outcomes[name].verdict == Verdict.PASSED

    def is_success(self) -> bool:
        return all(map(self.has_passed, self._names))

    def add(self, stage: Stage, step: Step, outcome: Outcome) -> None:
        self._outcomes[step.name] = outcome
        with self._log(stage).open("a", encoding="utf-8") as log:
            log.write(
                f"== {self._row(step.name)}\n$ {shlex.join(map(str, step.command))}\n{outcome.output}\n"
            )
        self._write_summary()
        print(self._row(step.name), flush=True)

    def summary(self) -> str:
        """From the least valuable to the most: the end of each failure's output, findings, and verdicts."""
        passed = sum(map(self.has_passed, self._names))
        verdict = "passed" if self.is_success() else "has NOT PASSED"
        text = "\n".join(map(self._row, self._names))
        text += f"\n{self._title} {verdict}: {passed} of {len(self._names)} steps passed.\n"
        # Where there is too much, the earlier steps keep their say.
        for part in (self._findings(), self._excerpts()):
            room = max(SUMMARY_CHARACTERS - len(text) - 2, 0)
            if kept := part[:room].rstrip():
                text = f"{kept}\n\n{text}"
        return text

    def _row(self, name: str) -> str:
        if name not in self._outcomes:
            return f"{'not ended':9} {'':6}  {name}"
        outcome = self._outcomes[name]
        detail = f": {outcome.detail}" if outcome.detail else ""
        return f"{outcome.verdict:9} {outcome.seconds:4.0f} s  {name}{detail}"

    def _findings(self) -> str:
        lines = (line for outcome in self._outcomes.values() for line in outcome.output.splitlines())
        return "\n".join(line.removeprefix(FINDING) for line in lines if line.startswith(FINDING))

    def _excerpts(self) -> str:
        return "\n".join(
            f"== {name} ended with:\n{outcome.output[-EXCERPT_CHARACTERS:]}"
            for name, outcome in self._outcomes.items()
            if outcome.verdict != Verdict.PASSED and outcome.output
        )

    def _log(self, stage: Stage) -> Path:
        return self._folder / f"{stage.name}.log"

    def _write_summary(self) -> None:
        partial = self._folder / "summary.partial"
        partial.write_text(self.summary(), encoding="utf-8")
        partial.replace(self._folder / "summary.txt")
