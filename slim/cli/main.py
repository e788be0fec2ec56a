"""The entry point: finds the command, and turns every way it can end into an exit status."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

import click

from slim import __version__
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
_EXAMPLES = """\b
Examples:
  slim analyze model.onnx --report model.html
  slim quantize model.onnx --int8 --data samples.npz
  slim verify model.onnx model.int8.onnx --data test.npz
  slim check model.tflite --max-size 5MB --max-memory 256KiB

Exit status: 0 done, 1 a limit or guard failed, 2 bad input or usage.
"""
_KILLED_BY = 128  # plus the signal's number, as shells report it
_SIGPIPE = 13


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMANDS:
            ctx.fail(f"No such command {cmd_name!r}; choose one of {', '.join(COMMANDS)}.")
        return importlib.import_module(f"slim.cli.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_LazyGroup, epilog=_EXAMPLES)
@click.version_option(__version__, message="slim %(version)s")
def _slim() -> None:
    """Analyze, quantize, prune, verify and gate ONNX, TensorFlow and TFLite models."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status."""
    try:
        with _slim.make_context(
            "slim", list(arguments), help_option_names=["-h", "--help"], max_content_width=110
        ) as context:
            _slim.invoke(context)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "slim"
        return _fail(f"{' '.join(error.format_message().split())} (see `{command} --help`)", 2)
    except SlimError as error:
        return _fail(str(error), error.exit_status)
    except KeyboardInterrupt:
        return _fail("interrupted", _KILLED_BY + signal.SIGINT)
    except BrokenPipeError:
        return _fail("the reader closed the output early", _KILLED_BY + _SIGPIPE)
    except OSError as error:
        return _fail(f"{error.filename or 'input or output failed'}: {error.strerror or error}", 2)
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
    # As an exception, so that temporary files and child processes are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(_fail("terminated", _KILLED_BY + number)))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if sys.stderr.isatty():
        progress.enable()
    status = run(sys.argv[1:])
    # Results are flushed as they are printed. What a failed write left behind must not fail again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.exit(status)
