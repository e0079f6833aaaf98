"""The workflows' messages name flags. A caller in Python reads keywords."""

import re
from collections.abc import Mapping
from typing import get_args

from edcli import choices
from edcli.api.options import DecideOptions, EvaluateOptions, FitOptions

_TYPES = FitOptions.__annotations__ | DecideOptions.__annotations__ | EvaluateOptions.__annotations__
_KEYWORDS = {"--" + keyword.rstrip("_").replace("_", "-"): keyword for keyword in _TYPES}
_SWITCHES = {keyword for keyword, accepted in _TYPES.items() if accepted == bool | None}
# The words that are a flag's value where they follow it. Any other word there goes on with the sentence.
_VALUE_WORDS = {
    "loss": get_args(choices.LossName),
    "learner": get_args(choices.LearnerName),
    "method": get_args(choices.MethodName),
    "transform": get_args(choices.Transform),
    "missing_outcome": get_args(choices.MissingOutcome),
    "date_order": get_args(choices.DateOrder),
    "encoding": ("utf-16-le",),
    "decimal": (".", ","),
}
_PHRASES = {
    "--vary gamma:0.68,0.88": "`vary={'gamma': [0.68, 0.88]}`",
    "`edcli evaluate`": "`model.evaluate`",
    "`edcli explain`": "`model.explain`",
    "--ignore for fit or --keep for predict": "`ignore`",
    "leave it out with --keep": "do not keep it",
    "--rejects FILE": "`rejects`",
}
# Text in quotes is the user's, unless the quote is an apostrophe.
_QUOTED = r"(?<!\w)'[^']*'"
_NUMBER = r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_FLAG_OR_QUOTED = re.compile(
    rf"{_QUOTED}|(?<![\w-])(?P<flag>--[a-z]+(?:-[a-z]+)*)"
    rf"(?: (?:(?P<literal>{_QUOTED}|{_NUMBER}(?![\w%]|\.\d))|(?P<share>{_NUMBER}%)|(?P<word>[a-z][\w-]*|[.,])))?"
)


def in_keywords(message: str, renamed: Mapping[str, str] | None = None) -> str:
    """`renamed` has the keywords that the caller knows by other names."""

    def reworded(match: re.Match[str]) -> str:
        keyword = _KEYWORDS.get(match["flag"])
        if keyword is None:
            return match[0]
        name = (renamed or {}).get(keyword, keyword)
        rest = match[0].removeprefix(match["flag"])
        if keyword in _SWITCHES:
            return f"`{name}=True`{rest}"
        if match["literal"]:
            return f"`{name}={match['literal']}`"
        if match["share"] or match["word"] in _VALUE_WORDS.get(keyword, ()):
            return f"`{name}={rest.strip()!r}`"
        return f"`{name}`{rest}"

    for phrase, in_python in _PHRASES.items():
        message = message.replace(phrase, in_python)
    return _FLAG_OR_QUOTED.sub(reworded, message)
