"""A command's --help, with its options under headings."""

from typing import Any, get_args

from typer.core import TyperCommand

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
