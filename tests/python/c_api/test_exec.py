"""`sardonyx exec`, on programs that reach ONNX Runtime in each of the usual ways."""

import signal
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from c_library import call
from interpreter import python

#: A library whose release is "other".
OTHER = """
static const char* release(void) { return "other"; }
static const void* base[] = {0, release};
const void* OrtGetApiBase(void) { return base; }
"""
PROGRAM = """
#include <dlfcn.h>
#include <stdio.h>
typedef const char* (*const* Base)(void);
Base OrtGetApiBase(void);
int main(int argc, char** argv) {
#ifdef LINKED
  Base base = OrtGetApiBase();
#else
  Base base = ((Base(*)(void))dlsym(dlopen(argv[1], RTLD_NOW), "OrtGetApiBase"))();
#endif
  puts(base[1]());
}
"""
RUNTIME = "import onnxruntime as o; print(o.InferenceSession.__module__, o.__version__)"


def execute(*command):
    return python("-m", "sardonyx", "exec", *command)


def compile_c(source, output, *options):
    call("gcc", "-xc", "-", "-xnone", "-o", output, *options, input=source)
    return output


def other_library(folder, name):
    (folder / "versions").write_text("VERS_1.28.2 { global: OrtGetApiBase; };")
    options = ["-shared", "-fPIC", f"-Wl,-soname,{name},--version-script,{folder / 'versions'}"]
    return compile_c(OTHER, folder / name, *options)


@pytest.mark.parametrize(
    "name", ["libonnxruntime.so", "libonnxruntime.so.1", "libonnxruntime-0a1b2c3d.so.1.24.2"]
)
def test_a_program_that_links_its_own_copy(tmp_path, name):
    rpath = f"-Wl,--disable-new-dtags,-rpath,{tmp_path}"
    program = compile_c(PROGRAM, tmp_path / "program", "-DLINKED", other_library(tmp_path, name), rpath)
    assert call(program) == "other\n"
    assert execute(program).stdout == "1.32.0\n"
    assert execute("sh", "-c", '"$0"; "$0"', program).stdout == "1.32.0\n" * 2


@pytest.mark.parametrize(
    ("name", "release"),
    [
        ("libonnxruntime.so.1.22.0", "1.32.0"),
        ("onnxruntime.so", "1.32.0"),
        ("libonnxruntime-genai.so", "other"),
        ("libonnxruntime_providers_shared.so", "other"),
        ("libonnxruntime4j_jni.so", "other"),
    ],
)
def test_a_program_that_opens_a_path(tmp_path, name, release):
    assert (
        execute(compile_c(PROGRAM, tmp_path / "program"), other_library(tmp_path, name)).stdout
        == release + "\n"
    )


def test_a_program_that_opens_a_name_where_there_is_no_such_file(tmp_path):
    assert execute(compile_c(PROGRAM, tmp_path / "program"), "libonnxruntime.so").stdout == "1.32.0\n"


def test_other_programs_do_not_load_the_engine():
    maps = execute("cat", "/proc/self/maps").stdout
    assert "libsardonyx_redirect.so" in maps
    assert "libsardonyx.so" not in maps
    assert "libstdc++" not in maps


def test_a_library_with_as_much_thread_storage_as_jemalloc(tmp_path, monkeypatch):
    source = '__thread char cache[4096] __attribute__((tls_model("initial-exec"))); int f() {return *cache;}'
    library = compile_c(source, tmp_path / "liballocator.so", "-shared", "-fPIC")
    program = compile_c("int f(); int main() {return 5 + f();}", tmp_path / "program", library)
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.arena_max=2")
    assert execute(program).returncode == 5
    assert execute("printenv", "GLIBC_TUNABLES").stdout.startswith("glibc.malloc.arena_max=2:")
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=65536")
    assert execute("printenv", "GLIBC_TUNABLES").stdout == "glibc.rtld.optional_static_tls=65536\n"


@pytest.mark.parametrize("given", [None, "C"])
def test_the_locale_is_passed_on(monkeypatch, given):
    for name in ("LANG", "LC_ALL", "LC_CTYPE"):
        monkeypatch.delenv(name, raising=False)
    if given:
        monkeypatch.setenv("LC_CTYPE", given)
    assert execute("printenv", "LC_CTYPE").stdout.split() == ([given] if given else [])


def test_a_script_that_names_no_interpreter(tmp_path):
    script = tmp_path / "script"
    script.write_text('echo "<$1>"')
    script.chmod(0o755)
    assert execute(script, "a b").stdout == "<a b>\n"


def test_python_and_its_children():
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {RUNTIME!r}]); {RUNTIME}"
    assert execute(sys.executable, "-c", parent).stdout == "sardonyx 1.32.0\n" * 2


def test_a_python_in_which_sardonyx_is_not_installed(tmp_path):
    venv.create(tmp_path, symlinks=True)
    [packages] = tmp_path.glob("lib/*/site-packages")
    (packages / "numpy.pth").write_text(str(Path(np.__file__).parents[1]))
    only_the_stubs = 'PYTHONPATH="${PYTHONPATH%%:*}" exec "$@"'
    code = f"import importlib.util; assert not importlib.util.find_spec('sardonyx'); {RUNTIME}"
    result = execute("sh", "-c", only_the_stubs, "sh", tmp_path / "bin/python", "-P", "-c", code)
    assert (result.stdout, result.stderr) == ("sardonyx 1.32.0\n", "")


def test_arguments_and_the_exit_status_are_passed_on():
    arguments = ["--help", "a b", "--", "run", "--json", ""]
    result = execute("sh", "-c", 'printf "<%s>" "$@"; exit 7', "sh", *arguments)
    assert (result.stdout, result.stderr, result.returncode) == ("".join(f"<{a}>" for a in arguments), "", 7)
    assert execute("printf", "--", "x").stdout == "x"
    assert execute("echo", "--", "x").stdout == "-- x\n"
    assert execute("--", "echo", "x").stdout == "x\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
def test_signals_reach_the_program(number):
    command = [sys.executable, "-m", "sardonyx", "exec", "sh", "-c", "echo; exec sleep 60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
    assert process.returncode == -number


def test_a_missing_program_is_explained():
    assert "name a program" in execute().stderr
    result = execute("no-such-program")
    assert (result.returncode, result.stderr) == (
        2,
        "sardonyx: error: no-such-program: No such file or directory\n",
    )
