"""Runs a script or a module as `python` would, with Sardonyx standing in for onnxruntime."""

import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType

from sardonyx.compat import install

USAGE = "usage: python -m sardonyx.compat (SCRIPT | -m MODULE) [ARGS...]"


def _new_main() -> ModuleType:
    """Unlike runpy's, it stays for the threads and exit handlers that outlast the last line."""
    sys.modules["__main__"] = module = ModuleType("__main__")
    return module


def _run_module(name: str, *, sets_argv: bool) -> None:
    _new_main()
    # This is what the interpreter itself calls.
    vars(runpy)["_run_module_as_main"](name, sets_argv)


def _run_script(path: Path) -> None:
    # Python makes a script's __file__ absolute.
    name = str(path.absolute())
    if pkgutil.get_importer(name):  # A folder or an archive.
        sys.path[: 0 if sys.flags.safe_path else 1] = [name]
        return _run_module("__main__", sets_argv=False)
    if not sys.flags.safe_path:
        sys.path[0] = str(path.resolve().parent)
    loader = (SourcelessFileLoader if path.suffix == ".pyc" else SourceFileLoader)("__main__", name)
    code = loader.get_code("__main__") if path.suffix == ".pyc" else compile(path.read_bytes(), name, "exec")
    assert code is not None
    variables = vars(_new_main())
    variables.update(__file__=name, __loader__=loader, __cached__=None)
    exec(code, variables)


def main() -> int:
    install()
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(f"{USAGE}\n\n{__doc__}")
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            _run_module(module, sets_argv=True)
        case [script, *arguments] if not script.startswith("-"):
            if not Path(script).exists():
                print(f"sardonyx.compat: there is no script {script!r}", file=sys.stderr)
                return 2
            sys.argv = [script, *arguments]
            _run_script(Path(script))
        case _:
            print(USAGE, file=sys.stderr)
            return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
