"""The entry point. It builds the flags from `edcli.options`, runs a command, and turns failures into exit codes."""

import gc
import importlib
import os
import signal
import sys
import threading
import traceback
from collections import Counter
from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from edcli.cli.console import Console, OwnProcess, say
from edcli.errors import DataError, EdcliError, Stopped, UsageError
from edcli.io.atomic import discard_unfinished
from edcli.options import ARGUMENTS, COMMANDS, HEADINGS, REPEATABLE_KINDS, REQUIRED, RUNNING, Option, listing_order
from edcli.text import spell_mentions
from edcli.version import __version__

# An option of any other kind is text.
_VALUE_TYPES = {"count": int, "number": float, "pair": tuple[float, float]}

# A command with no more options than this needs no headings.
_FEW_OPTIONS = 10

# Releases of Typer keep this class in different places, but it is the parent of this one in all.
_OptionError: Any = typer.BadParameter.__base__


def main() -> NoReturn:
    """Run the command of `sys.argv` in a process of its own, and exit."""
    _watch_signals()
    gc.set_threshold(200_000)  # Imports make many objects and little garbage.
    # Typer reads options with Pydantic, which would first search every installed package for plugins.
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    code = run(sys.argv[1:], OwnProcess)
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        code = code or 141
    # Every file is closed by now. A normal exit would wait for worker threads, and spend time on teardown.
    os._exit(code)


def run(arguments: list[str], console: type[Console] = Console) -> int:
    """Run one command, and give its exit code."""
    app = application(*arguments[:1])
    try:
        return int(
            app(arguments, prog_name="edcli", obj=console, standalone_mode=False, windows_expand_args=False) or 0
        )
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
    """Build the Typer application. Building a command takes time, so a `wanted` one is built alone."""
    settings = {"help_option_names": ["-h", "--help"]}
    app = typer.Typer(
        rich_markup_mode=None,  # Plain help needs no Rich, in any locale.
        pretty_exceptions_enable=False,
        context_settings=settings,
        subcommand_metavar="COMMAND [ARGS]...",
    )
    app.callback(invoke_without_command=True)(_root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:
        app.command(name, cls=HeadedCommand)(_typer_command(name))
    return app


def _typer_command(name: str) -> Callable[..., None]:
    """Make the function that Typer calls, with a parameter for each of a command's options."""
    declared = COMMANDS[name].declared()

    def command(context: typer.Context, **typed: Any) -> None:
        options = COMMANDS[name](**{key: _value_of(declared[key], value) for key, value in typed.items()})
        console: Console = context.obj(options)
        try:
            # The command's module loads NumPy and Polars, so it comes after the console has set their variables.
            getattr(importlib.import_module(f"edcli.commands.{name}"), name)(options, console)
        finally:
            console.clear_progress()

    parameters = [Parameter("context", Parameter.KEYWORD_ONLY, annotation=typer.Context)]
    parameters += [_parameter(key, option) for key, option in declared.items()]
    command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    command.__doc__ = COMMANDS[name].__doc__
    return command


def _parameter(name: str, option: Option) -> Parameter:
    value_type: Any = option.choices or _VALUE_TYPES.get(option.kind, str)
    if option.kind in REPEATABLE_KINDS:
        value_type = list[str]
    if option.heading == ARGUMENTS:
        declaration = typer.Argument(metavar=option.metavar)
    else:
        metavar, words = option.metavar or None, spell_mentions(option.help)
        declaration = typer.Option(*option.flags, metavar=metavar, help=words, min=option.least, max=option.most)
    if option.default is REQUIRED:
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[value_type, declaration])
    if option.kind == "switch":
        return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[bool, declaration], default=False)
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=Annotated[value_type | None, declaration], default=None)


def _value_of(option: Option, typed: Any) -> Any:
    if typed is None or typed == []:
        return option.default
    return tuple(typed) if isinstance(typed, list) else typed


def _watch_signals() -> None:
    """Stop at once on Ctrl-C or SIGTERM, and leave no half-written file.

    Python runs handlers only between bytecodes, which a quiet pipe can put off for ever. So a thread acts too.
    """
    for name in ("SIGTERM", "SIGHUP"):
        # A signal that nohup ignores stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _raise)
    if os.name == "posix":
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        threading.Thread(target=_wait, args=(woken,), daemon=True).start()


def _raise(number: int, _: object) -> NoReturn:
    raise Stopped(number)


def _wait(woken: int) -> NoReturn:
    number = os.read(woken, 1)[0]
    try:
        discard_unfinished()
        if os.isatty(2):
            os.write(2, b"\r\x1b[K\x1b[?25h")  # Wipe the progress bar, and show the cursor again.
    finally:
        os._exit(128 + number)


class HeadedCommand(TyperCommand):
    """A command whose --help has headings. Typer has those only in its Rich help, which is slow to load."""

    def _options(self, heading: str) -> list[Option]:
        listed = [option for option in COMMANDS[self.name or ""].declared().values() if option.heading == heading]
        return sorted(listed, key=listing_order)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a flag that takes one value and is given twice. Typer would keep the last without a word."""
        declared, (_, _, given) = COMMANDS[self.name or ""].declared(), self.make_parser(ctx).parse_args(list(args))
        for name, count in Counter(parameter.name or "" for parameter in given).items():
            if count > 1 and name in declared and declared[name].kind not in (*REPEATABLE_KINDS, "switch"):
                raise UsageError(f"{' or '.join(declared[name].flags)} takes one value, and is given {count} times.")
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = self._options(ARGUMENTS)
        return ["[OPTIONS]", *(each.metavar if each.default is REQUIRED else f"[{each.metavar}]" for each in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections = {heading: list(map(_entry, self._options(heading))) for heading in HEADINGS}
        sections[RUNNING].append(("-h, --help", "Show this message and exit."))
        if len(entries := [entry for section in sections.values() for entry in section]) <= _FEW_OPTIONS:
            sections = {"Options": entries}
        arguments = [(each.metavar, each.help) for each in self._options(ARGUMENTS)]
        for heading, entries in ({ARGUMENTS: arguments} | sections).items():
            if entries:
                with formatter.section(heading):
                    formatter.write_dl(entries, col_max=24)


def _entry(option: Option) -> tuple[str, str]:
    return f"{', '.join(sorted(option.flags, key=len))} {option.metavar}".strip(), spell_mentions(option.description)
