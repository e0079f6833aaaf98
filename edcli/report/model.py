"""How a model was made, in words and as JSON: its method, its columns, and the files and command behind it.

`fit`, `explain` and the HTML report all show these.
"""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from edcli.features.kinds import Feature, date_parts_of
from edcli.io.sources import FileRecord
from edcli.models.base import Configuration
from edcli.models.model import FittedAction, FittedModel, MemberRecord, Period, Provenance, TrainingFacts
from edcli.models.registry import LEARNERS
from edcli.report.document import Paragraph, Section
from edcli.text import counted, joined

_METHOD_WORDS = {
    "regression": "least squares on the gain",
    "two-stage": "the two-stage method",
    "rules": "the most profitable questions found",
}


def method_paragraphs(model: FittedModel, in_detail: bool = True) -> list[Paragraph]:
    """Describe the method and the constraints. In detail there is the objective, and a legend for the terms."""
    if not in_detail:
        return list(map(Paragraph, method_sentences(model, with_objective=False) + monotone_sentences(model)))
    facts, legend = model.typical_action.training, []
    if any(member.penalty is not None for member in facts.members):
        legend.append("A larger lambda gives a simpler model.")
    if facts.objective is not None and facts.duality_gap is not None:
        legend.append(
            "The objective is what training minimised, and the duality gap is the most by which it could still fall."
        )
    sentences = method_sentences(model) + monotone_sentences(model)
    return [*map(Paragraph, sentences), *([Paragraph(" ".join(legend), "aside")] if legend else [])]


def method_sentences(model: FittedModel, with_objective: bool = True) -> list[str]:
    """Describe how each action was fitted, or all in one sentence if that is the same for all."""
    sentences = [_method_words(action.training, with_objective) for action in model.actions]
    if len(set(sentences)) == 1:
        return sentences[:1]
    return [f"{name}: {sentence}" for name, sentence in zip(model.action_set.names.actions, sentences, strict=True)]


def _method_words(facts: TrainingFacts, with_objective: bool) -> str:
    if len(facts.members) == 1:
        words = _member_words(facts.members[0])
    else:
        parts = (f"{_member_words(member)} ({member.share:.0%})" for member in facts.members)
        words = "an average of " + " and ".join(parts)
    sentence = f"{words[0].upper()}{words[1:]}, fitted on {counted(facts.rows, 'row')}."
    if facts.sample_rows:
        learner = "It" if len(facts.members) == 1 else "Some or all of it"
        sentence += f" {learner} learned from a weighted sample of {facts.sample_rows:,}."
    if facts.objective is None or not with_objective:
        return sentence
    if facts.duality_gap is None:
        return f"{sentence} Objective {facts.objective:.6g} (not convex, so no certificate)."
    return f"{sentence} Objective {facts.objective:.6g}, relative duality gap {facts.duality_gap:.1g}."


def _member_words(member: MemberRecord) -> str:
    configuration = member.configuration
    method = f"the {configuration.loss} loss" if configuration.loss else _METHOD_WORDS[configuration.method]
    penalty = "" if member.penalty is None else f" at lambda {member.penalty:g}"
    return f"{LEARNERS[configuration.learner].words} with {method}{penalty}"


def monotone_sentences(model: FittedModel) -> list[str]:
    """Describe the model's monotone constraints."""
    monotone, bound = model.settings.monotone, "probability" if model.shows_probability else "score"
    return [
        f"With all else fixed, the {bound} never {moves} with {joined(list(names))}."
        for moves, names in (("falls", monotone.increasing), ("rises", monotone.decreasing))
        if names
    ]


def left_out_section(model: FittedModel) -> Section:
    """Show the columns that are no features, grouped by the reason."""
    names_by_reason = defaultdict(list)
    for column in model.ignored:
        names_by_reason[column.reason].append(column.name)
    lines = [Paragraph(f"{', '.join(names)}: {reason}.") for reason, names in names_by_reason.items()]
    return Section("Columns left out", lines)


def date_parts_words(column: Feature, model: FittedModel) -> str:
    """Return the words that follow a date's name to list its parts. They are empty for any other column."""
    parts = date_parts_of(column.name, model.features)
    return f" (with its {' and '.join(parts)})" if parts else ""


def training_lines(provenance: Provenance | None) -> list[str]:
    """List what went into a model, so that the fit can be checked and repeated."""
    if provenance is None:
        return ["Fitted by edcli 0.1.0, which recorded no files and no command."]
    return [
        *file_lines("Trained on", provenance.files),
        *period_lines("Training period", provenance.period),
        f"Fitted by edcli {provenance.version}. To repeat the fit: {shlex.join(provenance.command)}",
    ]


def file_lines(role: str, files: Iterable[FileRecord]) -> list[str]:
    """Describe each file in a line that starts with its `role`, such as "Trained on"."""
    return [f"{role} {_file_words(file)}" for file in files]


def _file_words(file: FileRecord) -> str:
    rows = "" if file.rows is None else f"{counted(file.rows, 'row')}, "
    return f"{file.name}: {rows}" + (f"SHA-256 {file.sha256}" if file.sha256 else "no hash, as it was no file on disk")


def period_lines(role: str, period: Period | None) -> list[str]:
    return [f"{role}: {period.column} from {period.first} to {period.last}"] if period else []


# The same as JSON.


def method_json(model: FittedModel) -> dict[str, Any]:
    """Describe the method as JSON: at the top for the typical action, and under "actions" for each named one."""
    by_action, typical = list(map(_action_json, model.actions)), _action_json(model.typical_action)
    document = {
        "rows": model.typical_action.training.rows,
        **agreed_json(by_action, typical, ("lambda", "objective", "duality_gap")),
        "ignored": model.ignored,
    }
    names = model.action_set.names
    if names.are_given:
        document["actions"] = [{"name": name, **each} for name, each in zip(names.actions, by_action, strict=True)]
        document |= {"otherwise": names.otherwise, "treatment": model.treatment and model.treatment.column}
    return document


def _action_json(action: FittedAction) -> dict[str, Any]:
    facts = action.training
    return {
        **configuration_json(action.configuration, action.penalty),
        "objective": facts.objective,
        "duality_gap": facts.duality_gap,
        "members": [
            configuration_json(each.configuration, each.penalty) | {"share": each.share} for each in facts.members
        ],
    }


def configuration_json(configuration: Configuration, penalty: float | None) -> dict[str, Any]:
    return {
        "method": configuration.method,
        "learner": configuration.learner,
        "loss": configuration.loss,
        "lambda": penalty,
    }


def agreed_json(documents: list[dict[str, Any]], typical: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """Return the typical action's document, with null for each of the `keys` on which the actions differ."""
    return typical | {key: None for key in keys if any(each[key] != typical[key] for each in documents)}


def feature_json(column: Feature, model: FittedModel) -> dict[str, Any]:
    parts = {"parts": date_parts_of(column.name, model.features)} if column.parts() else {}
    flag = model.settings.monotone.flags.get(column.name)
    return {"name": column.name, "kind": column.kind, **parts, **({"monotone": flag.lstrip("-")} if flag else {})}


def provenance_json(provenance: Provenance | None) -> dict[str, Any] | None:
    if provenance is None:
        return None
    period = provenance.period
    return {
        "files": provenance.files,
        "period": period and {"column": period.column, "first": period.first, "last": period.last},
        "command": shlex.join(provenance.command),
        "version": provenance.version,
    }
