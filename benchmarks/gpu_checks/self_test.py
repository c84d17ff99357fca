"""Opens the GPU, which runs the provider's self-test."""

import sys

from sardonyx._tooling import internals

from .report import state_finding


def main() -> int:
    result = internals.gpu_self_test()
    verdict = result["failure"] or f"{len(result['checks'])} checks passed in {result['seconds']:.2f} s"
    state_finding(f"{result['gpu']} (sm_{result['capability']}): {verdict}")
    print(f"The checks: {', '.join(result['checks'])}.")
    return int(bool(result["failure"]))


if __name__ == "__main__":
    sys.exit(main())
