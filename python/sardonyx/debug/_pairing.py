"""Which tensor of one side stands for which of the other, and what each is computed from."""

from collections.abc import Collection, Mapping

from sardonyx._session.values import Seen
from sardonyx.debug._dumps import file_stem
from sardonyx.debug._runs import Run


def pair(a: Run, b: Run) -> list[tuple[str, str]]:
    """By name; then by the name of a dump's file; then the models' outputs in order."""
    pairs = {name: name for name in a.values if name in b.values}
    stems = {file_stem(name): name for name in b.values if name not in a.values}
    for name in a.values:
        stem = file_stem(name)
        if name not in pairs and stem in stems and stem in (name, stems[stem]):
            pairs[name] = stems.pop(stem)
    taken = set(pairs.values())
    left = [name for name in a.outputs if name in a.values and name not in pairs]
    right = [name for name in b.outputs if name in b.values and name not in taken]
    pairs.update(zip(left, right, strict=False))
    return list(pairs.items())


class Lineage:
    """One side's graph, and which of its values have a partner."""

    def __init__(self, run: Run, paired: Collection[str], added: Collection[str] = ()) -> None:
        """`added` has the nodes that a change of precision has made. They count as part of their reader."""
        self._added = added
        self._steps = run.nodes | {name: seen for name, seen in run.values.items() if name not in run.nodes}
        self._paired = {alias for name in paired for alias in [name, *run.values[name].aliases]}
        self._given = set(run.inputs) | (_constants(self._steps) - self._paired)

    def sources(self, name: str, origins: Collection[str]) -> tuple[list[str], list[str]]:
        """What the nodes `origins` read to make a value: the tensors with a partner, and those without.

        The other side may have fused those nodes, so what they hand one another needs no partner.
        """
        paired, unpaired = [], []
        pending, visited = list(self._steps[name].inputs), set()
        for source in pending:
            if source in visited or source in self._given:
                continue
            visited.add(source)
            step = self._steps.get(source)
            if source in self._paired:
                paired.append(source)
            elif step and step.origins and all(o in origins or o in self._added for o in step.origins):
                pending.extend(step.inputs)
            else:
                unpaired.append(source)
        return paired, unpaired


def _constants(steps: Mapping[str, Seen]) -> set[str]:
    """What is computed from weights alone counts as a weight, since the other side may have folded it."""
    found: set[str] = set()
    for name, step in steps.items():
        if step.node and not step.draw and found.issuperset(step.inputs):
            found.add(name)
    return found
