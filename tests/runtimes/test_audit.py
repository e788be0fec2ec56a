import contextlib
import json
import shutil
import subprocess
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import slim
from slim.cli.main import run
from slim.runtimes.binaries import read_images
from tests.builders.runtime_binaries import (
    TOY,
    chain_of,
    elf32,
    link_toy,
    macho,
    needs_compiler,
    registration,
    universal,
    write_headers,
)

pytestmark = needs_compiler
GC = "-Wl,--gc-sections"
ARM64, X86_64 = 0x100000C, 0x1000007
OTHERS = ("ABS", "CEIL", "EXP", "FLOOR", "NEG", "ROUND")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds relu.tflite and its selection."""
    folder = tmp_path_factory.mktemp("audit")
    slim.kernels(chain_of(folder / "relu.tflite", "RELU"), runtime="tflite", out=folder)
    (folder / "api.lds").write_text("{ global: TfLite*; local: *; };")
    return folder


def audits(folder, binary, against=None):
    return slim.kernels(folder / "relu.tflite", runtime="tflite", audit=binary, against=against).audits


def causes(audit):
    return [cause.name for cause in audit.causes]


def library(folder, name, selection, *flags):
    return link_toy(
        folder / name, selection, "-s", "-shared", GC, f"-Wl,--version-script={folder}/api.lds", *flags
    )


@pytest.mark.parametrize(
    ("is_selected", "flags", "expected"),
    [
        (True, ["-s", GC], []),
        (True, [GC], ["not_stripped"]),
        (True, ["-s"], ["unused_code_kept"]),
        (True, ["-g"], ["unused_code_kept", "not_stripped"]),
        (True, ["-s", GC, "-rdynamic"], ["everything_exported"]),
        (True, ["-s", GC, "-shared"], ["everything_exported"]),
        (False, ["-s", GC], ["all_kernels_linked"]),
        (False, ["-s", GC, "-shared"], ["all_kernels_linked", "everything_exported"]),
    ],
)
def test_the_cause_of_not_shrinking(folder, tmp_path, is_selected, flags, expected):
    [audit] = audits(folder, link_toy(tmp_path / "binary", folder if is_selected else None, *flags))
    assert causes(audit) == expected
    assert audit.missing == ()
    assert len(audit.unneeded) == (0 if expected in ([], ["not_stripped"]) else len(OTHERS))


@pytest.mark.skipif(shutil.which("cmake") is None, reason="needs CMake")
def test_the_cmake_snippet_makes_a_library_that_passes(folder, tmp_path):
    write_headers(tmp_path)
    (tmp_path / "create_op_resolver_with_selected_ops.cc").touch()
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.18)\nproject(toy CXX)\ninclude({folder}/slim_kernels.cmake)\n"
        f"include_directories(.)\nadd_library(toy SHARED {TOY}/lite.cc)\n"
        f"slim_select_kernels(toy {tmp_path})\n"
    )
    for arguments in (["-B", "build", "-DCMAKE_CXX_COMPILER_WORKS=ON"], ["--build", "build"]):
        subprocess.run(["cmake", *arguments], cwd=tmp_path, check=True, capture_output=True)
    stock = library(folder, "stock.so", None)
    [audit] = audits(folder, tmp_path / "build/libtoy.so", against=stock)
    assert (audit.causes, audit.unneeded, audit.failures) == ((), (), ())
    assert audit.bytes < audit.old_bytes == stock.stat().st_size
    assert [(trial.matches, trial.max_error) for trial in audit.runs] == [(True, 0)]
    assert any("stripped" in note for note in audit.notes)


@pytest.mark.parametrize("flags", [[], ["-r"]])
def test_symbols_give_ops_and_the_bytes_that_nm_gives(folder, tmp_path, flags):
    binary = link_toy(tmp_path / "binary", folder, *flags)
    [audit] = audits(folder, binary)
    rows = [line.split() for line in subprocess.check_output(["nm", "-SC", binary], text=True).splitlines()]
    expected = sum(
        int(row[1], 16) for row in rows if row[-1].startswith("tflite::ops::builtin::activations::")
    )
    assert (audit.evidence, audit.unneeded) == ("symbols", OTHERS)
    assert any("not linked yet" in note for note in audit.notes) == bool(flags)
    assert [(held.ops, held.bytes) for held in audit.held if held.name == "activations"] == [
        (("RELU",), expected)
    ]


@pytest.mark.parametrize(("flags", "expected"), [([GC], []), ([], ["unused_code_kept"])])
def test_file_names_that_outlive_their_code_are_not_blamed_on_the_linker(folder, tmp_path, flags, expected):
    names = "\\0".join(f"lite/kernels/{name}.cc" for name in ("pack", "div", "cumsum", "add_n"))
    (tmp_path / "pool.cc").write_text(
        f'__attribute__((constructor)) static void Use() {{ const char* volatile s = "{names}"; (void)s; }}'
    )
    [audit] = audits(folder, link_toy(tmp_path / "binary", folder, tmp_path / "pool.cc", "-s", *flags))
    assert "cumsum" in audit.unneeded
    assert causes(audit) == expected


def test_the_same_file_and_one_that_is_no_smaller(folder, tmp_path):
    binary = link_toy(tmp_path / "binary", folder, "-s", GC)
    assert causes(*audits(folder, binary, against=shutil.copy(binary, tmp_path / "old"))) == ["same_file"]
    (tmp_path / "larger").write_bytes(binary.read_bytes() + bytes(100))
    assert causes(*audits(folder, tmp_path / "larger", against=binary)) == ["other_code"]


def test_a_stripped_binary_with_a_stale_selection(folder, tmp_path, capsys):
    slim.kernels(chain_of(tmp_path / "neg.tflite", "NEG"), runtime="tflite", out=tmp_path)
    stale = library(folder, "stale.so", tmp_path)
    assert (
        run(["kernels", str(folder / "relu.tflite"), "--runtime", "tflite", "--audit", str(stale), "--json"])
        == 1
    )
    printed = capsys.readouterr()
    [audit] = json.loads(printed.out)["audits"]
    assert (audit["missing"], [cause["name"] for cause in audit["causes"]]) == (["RELU"], ["wider_selection"])
    assert "Didn't find op for builtin opcode 'RELU'" in audit["runs"][0]["problem"]
    assert printed.err == "slim: stale.so fails the audit: it lacks RELU\n"


def test_a_version_that_the_binary_was_not_selected_for_is_missing(folder, tmp_path):
    model, binary = (
        chain_of(tmp_path / "m", "RELU", version=2),
        link_toy(tmp_path / "binary", folder, "-s", GC),
    )
    assert slim.kernels(model, runtime="tflite", audit=binary).audits[0].missing == ("RELU version 2",)


@pytest.mark.parametrize(
    ("kernel", "problem"), [("x>0?x*1.01f:0", "SQNR of 40.0 dB"), ("(__builtin_trap(),x)", "crashed")]
)
def test_a_library_that_loads_but_is_wrong_fails(folder, kernel, problem):
    [audit] = audits(folder, library(folder, "wrong.so", folder, f"-DRELU_OF_X={kernel}"))
    assert audit.runs[0].matches is False
    assert problem in audit.failures[0]


def test_each_architecture_of_an_android_archive_is_compared_with_its_own(folder, tmp_path, capsys):
    def archive(name, ops):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED) as file:
            file.writestr("Main.class", b"\xca\xfe\xba\xbe\0\0\0\x34")
            file.writestr("jni/armeabi-v7a/libc++_shared.so", elf32(40, {"malloc": 8}))
            file.writestr("jni/armeabi-v7a/liblite.so", elf32(40, {registration(op): 8 for op in ops}))
            file.write(library(folder, "host.so", None if len(ops) > 1 else folder), "jni/host/liblite.so")
        return tmp_path / name

    old, new = archive("old.aar", ["RELU", "NEG"]), archive("new.apk", ["RELU"])
    arm, host = audits(folder, new, against=old)
    assert (arm.name, arm.architecture, arm.runs) == ("jni/armeabi-v7a/liblite.so", "arm", ())
    assert arm.old_bytes == zipfile.ZipFile(old).getinfo(arm.name).file_size
    assert host.old_bytes == zipfile.ZipFile(old).getinfo(host.name).file_size
    assert host.runs[0].matches
    assert run(["kernels", str(folder / "relu.tflite"), "--runtime", "tflite", "--audit", str(new)]) == 0
    assert "built for another system" in capsys.readouterr().out


def test_a_universal_mach_o_file(folder, tmp_path):
    code = ("_ZN6tflite3ops7builtin3neg4EvalEv", 300, False)
    exported = macho(ARM64, [(registration("RELU"), 8, True), code, (registration("NEG"), 8, True)])
    stripped = macho(
        X86_64, [], [f"tflite/kernels/{name.lower()}.cc" for name in ("activations", *OTHERS[1:])]
    )
    (tmp_path / "Lite").write_bytes(universal(exported, stripped))
    arm, intel = audits(folder, tmp_path / "Lite")
    assert (arm.architecture, arm.bytes, arm.unneeded) == ("arm64", len(exported), ("NEG",))
    assert (causes(arm), arm.held[0].bytes) == (["everything_exported", "not_stripped"], 300)
    assert (intel.architecture, intel.evidence, causes(intel)) == ("x86_64", "strings", ["unused_code_kept"])


@pytest.mark.parametrize("order", "<>")
def test_micro_firmware_in_either_byte_order(folder, tmp_path, order):
    names = ["_ZN6tflite16MicroInterpreter6InvokeEv", "_ZN6tflite16Register_CONV_2DEv"]
    (tmp_path / "firmware").write_bytes(
        elf32(243, {**dict.fromkeys(names, 8), "_ZN6tflite12_GLOBAL__N_18ConvEvalEv": 900}, order)
    )
    [audit] = slim.kernels(folder / "relu.tflite", runtime="tflite-micro", audit=tmp_path / "firmware").audits
    assert (audit.architecture, audit.missing, audit.unneeded) == ("riscv", ("RELU",), ("CONV_2D",))
    assert audit.held[0].bytes == 900


@pytest.mark.parametrize("variant", ["RELU_INT8", "RELU_INT8REF", "RELU_REF"])
def test_a_kernel_for_one_type_counts_as_its_ops(folder, tmp_path, variant):
    names = ["_ZN6tflite16MicroInterpreter6InvokeEv", f"_ZN6tflite{len(variant) + 9}Register_{variant}Ev"]
    (tmp_path / "firmware").write_bytes(elf32(40, dict.fromkeys(names, 8)))
    [audit] = slim.kernels(folder / "relu.tflite", runtime="tflite-micro", audit=tmp_path / "firmware").audits
    assert (audit.missing, audit.held[0].ops) == ((), ("RELU",))


def test_a_selected_kernel_whose_function_was_inlined_is_not_missing(tmp_path):
    model, mark = chain_of(tmp_path / "m", "RELU", "NEG"), "slim-selection: NEG=1-1 RELU=1-1"
    (tmp_path / "lib").write_bytes(macho(ARM64, [(registration("NEG"), 8, False)], [mark]))
    assert slim.kernels(model, runtime="tflite", audit=tmp_path / "lib").audits[0].missing == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a binary"),
        (b"MZ" + bytes(99), "not a binary"),
        (b"!<arch>\n", "static library"),
        (universal(b"!<arch>\n"), "static library"),
        (b"PK\x05\x06" + bytes(18), "no native code"),
        (b"PK\x03\x04" + bytes(50), "damaged"),
        (elf32(40, {"malloc": 8}), "no sign of tflite"),
        (macho(ARM64, [], ["tflite/kernels/kernel_util.cc"]), "no sign of tflite"),
        (elf32(40, {"malloc": 8})[:-30], "damaged"),
    ],
    ids=range(9),
)
def test_what_cannot_be_audited(folder, tmp_path, content, message):
    (tmp_path / "binary").write_bytes(content)
    with pytest.raises(slim.InputError, match=message):
        audits(folder, tmp_path / "binary")


@given(st.booleans(), st.lists(st.tuples(st.integers(4, 10_000), st.integers(0, 255)), max_size=4))
def test_a_damaged_binary_is_read_or_refused(folder, is_elf, changes):
    data = bytearray(elf32(40, {"a": 8}) if is_elf else universal(macho(ARM64, [("a", 8, True)], ["b"])))
    for position, value in changes:
        data[max(position % len(data), 4)] = value
    (folder / "damaged").unlink(missing_ok=True)
    (folder / "damaged").write_bytes(data)
    with contextlib.suppress(slim.InputError):
        assert all(len(image.strings) <= 64 * len(data) for image in read_images(folder / "damaged"))
