"""The entry point: finds the command, and turns every way it can end into an exit status."""

import errno
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from slim import __version__
from slim.cli.groups import ungrouped
from slim.errors import SlimError, first_line
from slim.report.escaping import printable
from slim.system import progress

# Stated here so that `slim --help` imports no command.
COMMANDS = {
    "analyze": "Count a model's ops, parameters, MACs and activation memory.",
    "quantize": "Make a smaller model, verified before it is written.",
    "prune": "Remove what inference does not need; outputs stay the same.",
    "kernels": "Select the kernels that a runtime needs, or audit a binary.",
    "verify": "Compare two models' size, memory, latency and accuracy.",
    "profile": "Show where time and memory go while a model runs.",
    "check": "Fail when a model exceeds its limits: the release gate.",
}
_EXAMPLES = (
    "slim analyze model.onnx --report model.html",
    "slim quantize model.onnx --int8 --data samples.npz",
    "slim verify model.onnx model.int8.onnx --data test.npz",
    "slim check model.tflite --max-size 5MB --max-memory 256KiB",
)
_EXIT_STATUSES = "Exit status: 0 done, 1 a limit or guard failed, 2 bad input or usage."
_KILLED_BY = 128  # plus the signal's number, as shells report it
_SIGPIPE = 13
_OBJECTS_PER_COLLECTION = 200_000
"""Imports and graphs make many objects and little garbage, so frequent collections only cost time."""


def _show_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"slim {__version__}")
        raise typer.Exit


def _command_app(name: str) -> typer.Typer:
    module = importlib.import_module(f"slim.cli.{name}")
    app = _plain_app()
    app.command(epilog=_epilog(module.EXAMPLES))(ungrouped(module.command))
    return app


def _overview_app() -> typer.Typer:
    """Answers whatever does not start with a command's name, so its commands are only listed, never run."""
    app = _plain_app()
    for name, summary in COMMANDS.items():
        app.command(name, help=summary)(_overview)
    app.callback(epilog=f"{_epilog(_EXAMPLES)}\n\n{_EXIT_STATUSES}")(_overview)
    return app


def _overview(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_show_version)
    ] = False,
) -> None:
    """Analyze, quantize, prune, verify and gate ONNX, TensorFlow and TFLite models."""


def _plain_app() -> typer.Typer:
    # Without markup, typer never imports rich.
    return typer.Typer(add_completion=False, rich_markup_mode=None)


def _epilog(examples: Sequence[str]) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {example}" for example in examples)


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    name, *rest = arguments or ["--help"]
    program, rest = (f"slim {name}", rest) if name in COMMANDS else ("slim", [name, *rest])
    try:
        command = typer.main.get_command(_command_app(name) if name in COMMANDS else _overview_app())
        with command.make_context(
            program, rest, help_option_names=["-h", "--help"], max_content_width=110
        ) as context:
            command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code if arguments else 2
    except typer.TyperException as error:
        return _fail(f"{' '.join(error.format_message().split())} (see `{program} --help`)", 2)
    except SlimError as error:
        return _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return _fail("interrupted", _KILLED_BY + signal.SIGINT)
    except BrokenPipeError:
        return _fail("the reader closed the output early", _KILLED_BY + _SIGPIPE)
    except OSError as error:
        remedy = "; free some space, or set TMPDIR to a larger disk" * (error.errno == errno.ENOSPC)
        return _fail(f"{error.filename or 'input or output failed'}: {error.strerror or error}{remedy}", 2)
    except MemoryError:
        return _fail("ran out of memory; free some or use smaller inputs", 2)
    except Exception as error:
        if os.environ.get("SLIM_DEBUG"):
            raise
        cause = f"{type(error).__name__}: {first_line(error)}"
        return _fail(f"internal error ({cause}); please report it with the output under SLIM_DEBUG=1", 2)
    return 0


def _fail(message: str, status: int) -> int:
    print(f"slim: {printable(message)}", file=sys.stderr)
    return status


def main() -> None:
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    # As an exception, so that temporary files and child processes are cleaned up. nohup ignores SIGHUP.
    for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(_fail("terminated", _KILLED_BY + number)))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.stderr.isatty():
        progress.enable()
    status = run(sys.argv[1:])
    # Results are flushed as they are printed. What a failed write left behind must not fail again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()  # spares the last collections
    sys.exit(status)
