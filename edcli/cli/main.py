"""The entry point, where every failure becomes an exit code."""

import importlib
import os
import sys
import traceback
from typing import Annotated, Any, NoReturn

import typer

from edcli.cli import signals
from edcli.cli.console import say
from edcli.cli.groups import with_groups_spread
from edcli.cli.help import HeadedCommand
from edcli.cli.host import Host, OwnProcess
from edcli.errors import DataError, EdcliError, Stopped, UsageError
from edcli.version import __version__

# Each has a module of that name in this package, with a function `NAME_command`.
COMMANDS = ("fit", "predict", "evaluate", "explain", "export", "bound", "simulate")
# Releases of Typer keep this class in different places, but it is the parent of this one in all.
_OptionError: Any = typer.BadParameter.__base__


def _version(wanted: bool) -> None:
    if wanted:
        print(f"edcli {__version__}")
        raise typer.Exit


def _root(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Cost-sensitive decisions on CSV data, where each row's mistake has its own price.

    \b
      edcli fit donors.csv --gamma 0.32
      edcli predict donors.model.json next_month.csv
    """
    if context.invoked_subcommand is None:
        print(context.get_help())


def application(wanted: str = "") -> typer.Typer:
    """Building a command takes time, so only the wanted one is built. Plain help needs no Rich, in any locale."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings=settings,
        subcommand_metavar="COMMAND [ARGS]...",
    )
    app.callback(invoke_without_command=True)(_root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        command = getattr(importlib.import_module(f"edcli.cli.{name}"), f"{name}_command")
        app.command(name, cls=HeadedCommand)(with_groups_spread(command))
    return app


def run(arguments: list[str], host: Host | None = None) -> int:
    """Run one command, and give its exit code."""
    app = application(*arguments[:1])
    try:
        return int(app(arguments, prog_name="edcli", obj=host, standalone_mode=False, windows_expand_args=False) or 0)
    except EdcliError as error:
        say(str(error), "Error")
        return error.exit_code
    except _OptionError as error:
        command = getattr(getattr(error, "ctx", None), "command_path", "edcli")
        cause = " ".join(error.format_message().replace("Value error, ", "").split()).rstrip(".")
        say(f"{cause}. See `{command} --help`.", "Error")
        return UsageError.exit_code
    except MemoryError:
        say("There is not enough memory for this data. Use fewer rows or columns, or --learner linear.", "Error")
        return DataError.exit_code
    except Stopped as stop:
        return stop.exit_code
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except Exception:
        traceback.print_exc()
        say("That is a bug in edcli. Please report it, with the lines above.", "Error")
        return 1


def main() -> NoReturn:
    signals.watch()
    code = run(sys.argv[1:], OwnProcess())
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        code = code or 141
    # Every file is closed by now. A normal exit would wait for worker threads, and spend time on teardown.
    os._exit(code)
