"""The entry point, where every failure becomes an exit code."""

import os
import signal
import sys
import threading
import traceback
from typing import Annotated, Any, NoReturn, get_args

import typer
from typer.core import TyperCommand

from edcli.cli import commands
from edcli.cli.console import Host, OwnProcess, say
from edcli.cli.options import with_groups_spread
from edcli.errors import DataError, EdcliError, Stopped, UsageError
from edcli.io.atomic import discard_unfinished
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
        command = getattr(commands, f"{name}_command")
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
    watch()
    code = run(sys.argv[1:], OwnProcess())
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        code = code or 141
    # Every file is closed by now. A normal exit would wait for worker threads, and spend time on teardown.
    os._exit(code)


# Stopping at once on Ctrl-C or SIGTERM, with no half-written file left.


def watch() -> None:
    """Python runs handlers only between bytecodes, which a quiet pipe can put off for ever. So a thread acts too."""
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


# A command's --help, with its options under headings.


# In the order shown. A flag has the same heading in every command.
HEADINGS = {
    "Rivals and gates": "--against --baseline --min-lead --min-savings",
    "Costs": "--value --gamma --label --positive --cost --tp-cost --fp-cost --fn-cost --tn-cost --weight --vary",
    "Actions and experiments": "--otherwise --treatment --propensity",
    "Limits": "--top --budget --per",
    "Outcomes and rows": "--outcomes --on --missing-outcome --like --by",
    "Columns": "--features --ignore --categorical --increasing --decreasing",
    "Method and validation": (
        "--loss --loss-pos --loss-neg --learner --method --lambda --no-intercept --transform --kernel "
        "--kernel-width --cv --group --time --seed"
    ),
    "The paper's bounds": (
        "--truth --surrogate-regret --target-regret --model --data --mean-stake --variance --tail --sigma --range "
        "--subgaussian --noise --noise-mass --margin"
    ),
    "Output": "--output --keep --prefix --selected --sort --reasons --supporting --spreadsheet --report --json",
    "Reading files": "--separator --encoding --decimal --skip-rows --no-header --sheet --date-order --rejects",
    "Running": "--threads --cluster --quiet --strict --max-drift --help",
}
# A command with no more options than this needs no headings.
_FEW_OPTIONS = 10


class HeadedCommand(TyperCommand):
    """Typer has headings only in its Rich help, which is slow to load and needs a terminal that can draw boxes."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *(each.metavar if each.required else f"[{each.metavar}]" for each in self._arguments)]

    @property
    def _arguments(self) -> list[Any]:
        return [each for each in self.params if each.param_type_name == "argument"]

    def _help_of(self, argument: Any) -> str:
        """From its declaration, since some pairs of releases of Typer and Click lose it."""
        return str(get_args(self.callback.__annotations__[argument.name])[1].help)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        options: list[Any] = [each for each in self.get_params(ctx) if each.param_type_name == "option"]
        sections = {"Arguments": [(each.metavar, self._help_of(each)) for each in self._arguments]}
        if len(options) <= _FEW_OPTIONS:
            sections["Options"] = [_entry(option) for option in options]
        else:
            by_flag = {flag: option for option in options for flag in option.opts}
            for heading, flags in HEADINGS.items():
                sections[heading] = [_entry(by_flag[flag]) for flag in flags.split() if flag in by_flag]
        for heading, entries in sections.items():
            if entries:
                with formatter.section(heading):
                    formatter.write_dl(entries, col_max=24)


def _entry(option: Any) -> tuple[str, str]:
    flags = ", ".join(sorted(option.opts, key=len))
    if option.is_flag:
        return flags, option.help
    shows_default = option.show_default and option.default not in (None, "")
    return f"{flags} {option.metavar}", option.help + (f"  [default: {option.default}]" if shows_default else "")
