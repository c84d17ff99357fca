"""The cases of operators.py: single operators, at the types and shapes that models give them."""

from collections.abc import Sequence

from operator_cases import (
    contributed,
    elementwise,
    images,
    indexing,
    moves,
    others,
    products,
    rare,
    reductions,
)
from operator_cases.case import Case
from sardonyx import _core

FAMILIES = [elementwise, reductions, moves, indexing, products, images, others, contributed, rare]
CASES = [case for family in FAMILIES for case in family.cases()]


def operators_without_a_case(cases: Sequence[Case] = CASES) -> list[str]:
    registered = {f"{domain}.{name}" if domain else name for domain, name in _core.registered_operators()}
    return sorted(registered.difference(*(case.operators() for case in cases)))
