"""The command `sardonyx exec`."""

import argparse
import os
import signal
from pathlib import Path
from typing import NoReturn

import sardonyx.capi
from sardonyx.cli._shared.command import CommandError
from sardonyx.compat._importer import STUB_FOLDER

_REDIRECT = Path(sardonyx.capi.__file__).with_name("libsardonyx_redirect.so")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PROGRAM [ARGS...]"
    # As one argument, since argparse would drop a "--" that came between two.
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program, followed by its arguments")


def execute(arguments: argparse.Namespace) -> NoReturn:
    """The program takes this process over, so it gets the signals and gives the exit status itself."""
    words = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words:
        raise CommandError("name a program to run (see 'sardonyx exec --help')")
    if not _REDIRECT.exists():
        raise CommandError(f"{_REDIRECT} is missing: build Sardonyx again")
    environment = dict(os.environ)
    for variable, path in (("LD_AUDIT", _REDIRECT), ("PYTHONPATH", STUB_FOLDER)):
        if os.pathsep in str(path):
            raise CommandError(f"{variable} cannot name {path}, since that has a '{os.pathsep}'")
        others = environment[variable].split(os.pathsep) if environment.get(variable) else []
        environment[variable] = os.pathsep.join(dict.fromkeys([str(path), *others]))
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        raise CommandError(f"{words[0]}: {error.strerror}") from None
