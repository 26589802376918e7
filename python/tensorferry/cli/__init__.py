"""The command line. Each command lives in a module of `commands`, which is imported only to run it."""

from __future__ import annotations

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

import click

from tensorferry import __version__
from tensorferry.cli.streams import OutputError, guard_streams
from tensorferry.cli.terminal import say
from tensorferry.errors import Error

COMMANDS = (
    *("convert", "hf", "inspect", "diff", "check", "match", "average", "onnx", "batch", "info"),
    *("fsmn", "singa", "torchvision", "pdnn", "ernie", "emotivoice"),
)
_INTERRUPTED = 130


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.commands.{cmd_name}").command
        return command


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="tensorferry", message="%(prog)s %(version)s")
def group() -> None:
    """Move model weights between frameworks, without the frameworks.

    \b
    Examples:
      tensorferry inspect final.mdl
      tensorferry convert final.mdl model.pt
      tensorferry convert model.pt model.safetensors --dtype bfloat16

    \b
    Shell completion (bash, zsh or fish):
      eval "$(_TENSORFERRY_COMPLETE=bash_source tensorferry)"
    """


def run(arguments: Sequence[str]) -> int:
    """Run one command line and return its exit status."""
    try:
        status = group.main(list(arguments), "tensorferry", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        return _failed(arguments, error.exit_code, error.format_message())
    except Error as error:
        if not (isinstance(error, OutputError) and isinstance(error.__cause__, BrokenPipeError)):  # | head
            say(f"error: {error}", error=True, colour="red")
        return _failed(arguments, error.exit_status, str(error))
    except (click.Abort, KeyboardInterrupt):
        say("interrupted", error=True)
        return _failed(arguments, _INTERRUPTED, "interrupted")
    except (OSError, MemoryError) as error:
        message = str(error) or "out of memory"
        say(f"error: {message}", error=True, colour="red")
        return _failed(arguments, 4, message)
    return status if isinstance(status, int) else 0


def main() -> NoReturn:
    # Being asked to stop unwinds like Ctrl-C, which removes what is half written.
    for request in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(request) == signal.SIG_DFL:
            signal.signal(request, signal.default_int_handler)
    guard_streams()
    status = run(sys.argv[1:])
    # Taking the interpreter apart costs as much as a small conversion. The streams hold nothing back, so
    # it can be skipped unless a library has work to do at exit, or a profiler a report to write.
    if "atexit" not in sys.modules and sys.getprofile() is None:
        os._exit(status)
    gc.freeze()
    sys.exit(status)


def _failed(arguments: Sequence[str], status: int, message: str) -> int:
    """Under --json, report a failure on standard output too."""
    if "--json" in arguments:
        import json

        with suppress(OutputError):  # Standard output may be what failed.
            click.echo(json.dumps({"error": message, "status": status}))
    return status
