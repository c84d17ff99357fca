"""The operators that unary_functions.inc declares, so that a new one is tested as soon as it is there."""

import re
from pathlib import Path

import numpy as np

DECLARATIONS = Path(__file__).resolve().parents[3] / "src/ops/elementwise/unary_functions.inc"
DECLARED = [
    entry.partition(",")[0]
    for entry in re.split(r"^SARDONYX_UNARY\(", DECLARATIONS.read_text(), flags=re.MULTILINE)[1:]
    if ".is_operator = false" not in entry
]
SAMPLES = np.float32([*np.linspace(-6, 6, 97), np.nan])
