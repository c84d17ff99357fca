"""The cases of operators.py: single operators, at the types and shapes that models give them."""

from operator_cases import contributed, elementwise, images, indexing, moves, others, products, reductions
from sardonyx import _core

FAMILIES = [elementwise, reductions, moves, indexing, products, images, others, contributed]
CASES = [case for family in FAMILIES for case in family.cases()]


def operators_without_a_case() -> list[str]:
    registered = {f"{domain}.{name}" if domain else name for domain, name in _core.registered_operators()}
    return sorted(registered.difference(*(case.operators() for case in CASES)))
