"""Every command as a process: its reports, its published schema, and its silence on the network."""

import csv
import json
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema
import numpy as np
import pytest

from scripts import write_schemas
from slim.cli.main import COMMANDS

LINES = [
    "analyze fashion.pb --layers --memory 1MB",
    "analyze fashion.onnx fashion.tflite",
    "quantize fashion.onnx --int8 --data few.npz --force",
    "quantize fashion.tflite --int8 --data few.npz --force",
    "prune fashion.onnx",
    "kernels fashion.onnx --runtime onnxruntime",
    "verify fashion.pb fashion.tflite --data few.npz --seconds 0 --layers",
    "profile fashion.onnx fashion.tflite --seconds 0.05",
    "check fashion.pb fashion.onnx fashion.tflite --max-size 1MB",
]
TRACED = [
    "unshare",
    "--map-root-user",
    "--net",
    "strace",
    "-f",
    "--seccomp-bpf",
    "-e",
    "connect,sendto,sendmsg",
    "-o",
]


@pytest.fixture(scope="module")
def can_trace(has_namespaces):
    return has_namespaces and bool(shutil.which("strace"))


@pytest.fixture(scope="module", params=LINES)
def done(request, shared_shell, can_trace):
    folder = shared_shell.folder
    with np.load(folder / "samples.npz") as samples:
        np.savez(folder / "few.npz", **{name: array[:64] for name, array in samples.items()})
    reports = "".join(f" --report out/r.{suffix}" for suffix in ("json", "csv", "md", "html", "xml"))
    shutil.rmtree(folder / "out", ignore_errors=True)
    done = shared_shell.run(f"{request.param} --json{reports}", [*TRACED, "calls.txt"] * can_trace)
    assert (done.returncode, done.stderr) == (0, "")
    return done


def test_json_follows_its_schema(done):
    schema = json.loads(write_schemas.schema_text(done.args.split()[0]))
    jsonschema.validate(json.loads(done.stdout), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"schema_version": 1}, schema)


def test_every_report_is_written_and_nothing_is_left_behind(done, shared_shell):
    out = shared_shell.folder / "out"
    assert (out / "r.json").read_text() == done.stdout
    header, *rows = csv.reader((out / "r.csv").read_text().splitlines())
    assert {len(row) for row in rows} == {len(header)}
    assert (out / "r.md").read_text().startswith("## ")
    assert (out / "r.html").read_text().endswith("</html>\n")
    assert ElementTree.parse(out / "r.xml").getroot().get("failures") == "0"
    assert not [*shared_shell.temporary.glob("slim-*"), *shared_shell.folder.rglob(".slim-*")]


def test_no_connection_is_attempted(done, shared_shell, can_trace):
    if not can_trace:
        pytest.skip("needs strace and unprivileged namespaces")
    assert "AF_INET" not in (shared_shell.folder / "calls.txt").read_text()


def test_the_trace_would_show_a_connection(tmp_path, can_trace):
    if not can_trace:
        pytest.skip("needs strace and unprivileged namespaces")
    to_itself = "import socket as s; own = s.create_server(('', 0)); s.socket().connect_ex(own.getsockname())"
    subprocess.run([*TRACED, tmp_path / "calls.txt", sys.executable, "-c", to_itself], check=True)
    assert "AF_INET" in (tmp_path / "calls.txt").read_text()


@pytest.mark.parametrize("command", COMMANDS)
def test_the_published_schema_is_current(command):
    assert command in {line.split()[0] for line in LINES}
    published = (write_schemas.FOLDER / f"{command}.json").read_text()
    assert published == write_schemas.schema_text(command), "run python scripts/write_schemas.py"
