"""The command `sardonyx exec`."""

import argparse
import contextlib
import errno
import os
import shutil
import signal
from pathlib import Path
from typing import NoReturn

import sardonyx.capi
from sardonyx.cli._shared.command import CommandError
from sardonyx.compat._importer import STUB_FOLDER

_REDIRECT = Path(sardonyx.capi.__file__).with_name("libsardonyx_redirect.so")
# With LD_AUDIT, glibc sizes the threads' static storage before it has seen the program's libraries, and then
# refuses one that needs much, as jemalloc does. This comes out of each thread's stack, so it is kept small.
_TLS_TUNABLE, _TLS_BYTES = "glibc.rtld.optional_static_tls", 8192


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s PROGRAM [ARGS...]"
    # As one argument, since argparse would drop a "--" that came between two.
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program, followed by its arguments")


def _given_environment() -> dict[str, str]:
    """In the C locale, Python has set LC_CTYPE for itself."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        environment.update(entry.partition("=")[::2] for entry in entries if entry.startswith("LC_CTYPE="))
    return environment


def _redirecting_environment() -> dict[str, str]:
    environment = _given_environment()
    for variable, path in (("LD_AUDIT", _REDIRECT), ("PYTHONPATH", STUB_FOLDER)):
        if os.pathsep in str(path):
            raise CommandError(f"{variable} cannot name {path}, since that has a '{os.pathsep}'")
        others = environment[variable].split(os.pathsep) if environment.get(variable) else []
        environment[variable] = os.pathsep.join(dict.fromkeys([str(path), *others]))
    tunables = environment.get("GLIBC_TUNABLES", "")
    if _TLS_TUNABLE not in tunables:
        environment["GLIBC_TUNABLES"] = f"{tunables}:{_TLS_TUNABLE}={_TLS_BYTES}".removeprefix(":")
    return environment


def _become(words: list[str], environment: dict[str, str]) -> NoReturn:
    try:
        os.execvpe(words[0], words, environment)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script without "#!", which a shell would run.
    os.execve("/bin/sh", ["sh", "--", shutil.which(words[0]) or words[0], *words[1:]], environment)


def execute(arguments: argparse.Namespace) -> NoReturn:
    """The program takes this process over, so it gets the signals and gives the exit status itself."""
    words = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words or not words[0]:
        raise CommandError("name a program to run (see 'sardonyx exec --help')")
    if not _REDIRECT.exists():
        raise CommandError(f"{_REDIRECT} is missing: build Sardonyx again")
    environment = _redirecting_environment()
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        _become(words, environment)
    except OSError as error:
        raise CommandError(f"{words[0]}: {error.strerror}") from None
