"""Runs a script or a module as `python` would, with Sardonyx standing in for onnxruntime."""

import runpy
import sys
from pathlib import Path

from sardonyx.compat import install

USAGE = "usage: python -m sardonyx.compat (SCRIPT | -m MODULE) [ARGS...]"


def main() -> int:
    install()
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(f"{USAGE}\n\n{__doc__}")
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not Path(script).exists():
                print(f"sardonyx.compat: there is no script {script!r}", file=sys.stderr)
                return 2
            sys.argv = [script, *arguments]
            if not sys.flags.safe_path:
                sys.path[0] = str(Path(script).resolve().parent)
            # Python makes a script's __file__ absolute.
            runpy.run_path(str(Path(script).absolute()), run_name="__main__")
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
