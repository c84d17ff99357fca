"""The table of C functions: what is exported, where each function lies, and what the absent ones do."""

import ctypes
import re
import sys

import pytest

from c_library import BUILD, OURS, call, header_folder, theirs

INVALID_ARGUMENT, NOT_IMPLEMENTED = 2, 9
STATUS, ABSENT, INERT = "OrtStatus*", "OrtStatus* ()", "unsigned long ()"


def demangled(lines):
    """From lines of a name and a mangled type, the types by name."""
    names, types = zip(*map(str.split, lines.splitlines()), strict=True)
    return dict(zip(names, call("c++filt", "--types", *types).splitlines(), strict=True))


@pytest.fixture(scope="module")
def signatures():
    return demangled(call(BUILD / "sardonyx_slots"))


def function(address, result, *parameters):
    return ctypes.CFUNCTYPE(result, *parameters)(address)


def table_for(version):
    library = ctypes.CDLL(OURS)
    library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
    return function(library.OrtGetApiBase()[0], ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(version)


def call_with_zeros(slot):
    return function(table_for(1)[slot], ctypes.c_void_p, *[ctypes.c_void_p] * 12)(*[None] * 12)


def read_status(status, names):
    table = table_for(1)
    code = function(table[names.index("GetErrorCode")], ctypes.c_int, ctypes.c_void_p)(status)
    message = function(table[names.index("GetErrorMessage")], ctypes.c_char_p, ctypes.c_void_p)(status)
    function(table[names.index("ReleaseStatus")], None, ctypes.c_void_p)(status)
    return code, message.decode()


def test_only_the_entry_points_are_exported_and_without_versions():
    symbols = [line.split()[-1] for line in call("nm", "-D", "--defined-only", OURS).splitlines()]
    append = "OrtSessionOptionsAppendExecutionProvider_"
    public = ["OrtGetApiBase", append + "CPU", append + "CUDA", append + "Tensorrt"]
    assert sorted(symbols) == [*public, "SardonyxReadOperatorLibraries"]
    entries = call("readelf", "--dynamic", OURS)
    assert "soname: [libonnxruntime.so.1]" in entries
    assert "Shared library: [libsardonyx.so]" in entries


def test_every_version_has_a_full_table(signatures):
    assert [version for version in range(40) if table_for(version)] == list(range(1, 33))
    assert all(table_for(32)[: len(signatures)])
    build = call_with_zeros(list(signatures).index("GetBuildInfoString"))
    assert ctypes.string_at(build).startswith(b"Sardonyx ")


def test_the_table_is_as_long_as_that_of_the_current_release(signatures):
    # Only padding, which is zero, follows that library's table.
    script = """import ctypes, itertools, sys
table = ctypes.POINTER(ctypes.c_void_p)
base = ctypes.CFUNCTYPE(table)(("OrtGetApiBase", ctypes.CDLL(sys.argv[1])))()
get = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(base[0])
print(bool(get(33)), next(slot for slot in itertools.count() if not get(32)[slot]))"""
    assert call(sys.executable, "-c", script, theirs()).split() == ["False", str(len(signatures))]


def test_an_absent_function_gives_its_name(signatures):
    names = list(signatures)
    absent = [name for name in names if signatures[name] == ABSENT]
    assert "CreateLoraAdapter" in absent
    for name in absent:
        status = read_status(call_with_zeros(names.index(name)), names)
        assert status == (NOT_IMPLEMENTED, f"Sardonyx does not implement {name}.")


def test_null_arguments_give_a_status(signatures):
    names, accepted = list(signatures), []
    for slot, (name, signature) in enumerate(signatures.items()):
        result = call_with_zeros(slot)
        if not signature.startswith(STATUS) or signature == ABSENT or name == "CreateStatus":
            continue
        if result is None:
            accepted.append(name)
        else:
            code, message = read_status(result, names)
            assert code == INVALID_ARGUMENT
            assert re.fullmatch(rf"Argument \d+ of {name} is null\.", message)
    harmless = "EnableTelemetryEvents DisableTelemetryEvents ReleaseAvailableProviders SetLanguageProjection"
    assert accepted == harmless.split()


@pytest.mark.slow
def test_each_slot_has_the_position_and_the_signature_of_the_header(signatures, tmp_path):
    header = call("gcc", "-E", "-P", "-I", header_folder(), "-", input="#include <onnxruntime_c_api.h>")
    count = header.partition("struct OrtApi {")[2].partition("\n};")[0].count(";")
    assert count == 415
    lines = [
        f"static_assert(offsetof(OrtApi, {name}) == {slot} * sizeof(void*));"
        f'std::printf("{name} %s\\n", typeid(*OrtApi{{}}.{name}).name());'
        for slot, name in enumerate(list(signatures)[:count])
    ]
    includes = "".join(
        f"#include <{name}>\n" for name in ["onnxruntime_c_api.h", "cstddef", "cstdio", "typeinfo"]
    )
    source = includes + "int main() {\n" + "\n".join(lines) + "}"
    call("g++", "-xc++", "-I", header_folder(), "-o", tmp_path / "slots", "-", input=source)
    enumeration = re.compile(rf"\b({'|'.join(re.findall(r'typedef enum[^}]*} *([A-Za-z]+)', header))})\b")

    for name, stated in demangled(call(tmp_path / "slots")).items():
        # A function that reads no argument need only agree in its result.
        if signatures[name] == ABSENT:
            assert stated.startswith(STATUS), name
        elif signatures[name] == INERT:
            assert not stated.startswith((STATUS, "float", "double")), name
        else:
            assert signatures[name] == enumeration.sub("int", stated).removesuffix(" noexcept"), name
