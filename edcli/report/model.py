"""How a model was made, for `fit`, `explain` and the page."""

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
from edcli.stored import to_json
from edcli.text import counted, joined

_METHOD_WORDS = {"regression": "least squares on the gain", "two-stage": "the two-stage method"}


def method_sentences(model: FittedModel) -> list[str]:
    """One for each action, unless it is the same for all."""
    sentences = [_method_words(action.training) for action in model.actions]
    if len(set(sentences)) == 1:
        return sentences[:1]
    return [f"{name}: {sentence}" for name, sentence in zip(model.action_set.names.actions, sentences, strict=True)]


def _method_words(facts: TrainingFacts) -> str:
    if len(facts.members) == 1:
        words = _member_words(facts.members[0])
    else:
        parts = (f"{_member_words(member)} ({member.share:.0%})" for member in facts.members)
        words = "an average of " + " and ".join(parts)
    sentence = f"{words[0].upper()}{words[1:]}, fitted on {counted(facts.rows, 'row')}."
    if facts.sample_rows:
        learner = "It" if len(facts.members) == 1 else "Some or all of it"
        sentence += f" {learner} learned from a weighted sample of {facts.sample_rows:,}."
    if facts.objective is None:
        return sentence
    if facts.duality_gap is None:
        return f"{sentence} Objective {facts.objective:.6g} (not convex, so no certificate)."
    return f"{sentence} Objective {facts.objective:.6g}, relative duality gap {facts.duality_gap:.1g}."


def monotone_sentences(model: FittedModel) -> list[str]:
    monotone, bound = model.settings.monotone, "probability" if model.shows_probability else "score"
    return [
        f"With all else fixed, the {bound} never {moves} with {joined(list(names))}."
        for moves, names in (("falls", monotone.increasing), ("rises", monotone.decreasing))
        if names
    ]


def method_paragraphs(model: FittedModel) -> list[Paragraph]:
    facts, legend = model.typical_action.training, []
    if any(member.penalty is not None for member in facts.members):
        legend.append("A larger lambda gives a simpler model.")
    if facts.objective is not None and facts.duality_gap is not None:
        legend.append(
            "The objective is what training minimised, and the duality gap is the most by which it could still fall."
        )
    sentences = method_sentences(model) + monotone_sentences(model)
    return [*map(Paragraph, sentences), *([Paragraph(" ".join(legend), "aside")] if legend else [])]


def _member_words(member: MemberRecord) -> str:
    configuration = member.configuration
    method = f"the {configuration.loss} loss" if configuration.loss else _METHOD_WORDS[configuration.method]
    penalty = "" if member.penalty is None else f" at lambda {member.penalty:g}"
    return f"{LEARNERS[configuration.learner].words} with {method}{penalty}"


def left_out_section(model: FittedModel) -> Section:
    names_by_reason = defaultdict(list)
    for column in model.ignored:
        names_by_reason[column.reason].append(column.name)
    lines = [Paragraph(f"{', '.join(names)}: {reason}.") for reason, names in names_by_reason.items()]
    return Section("Columns left out", lines)


def date_parts_words(column: Feature, model: FittedModel) -> str:
    parts = date_parts_of(column.name, model.features)
    return f" (with its {' and '.join(parts)})" if parts else ""


def feature_json(column: Feature, model: FittedModel) -> dict[str, Any]:
    parts = {"parts": date_parts_of(column.name, model.features)} if column.parts() else {}
    flag = model.settings.monotone.flags.get(column.name)
    return {"name": column.name, "kind": column.kind, **parts, **({"monotone": flag.lstrip("-")} if flag else {})}


def configuration_json(configuration: Configuration, penalty: float | None) -> dict[str, Any]:
    return {
        "method": configuration.method,
        "learner": configuration.learner,
        "loss": configuration.loss,
        "lambda": penalty,
    }


def action_json(action: FittedAction) -> dict[str, Any]:
    facts = action.training
    return {
        **configuration_json(action.configuration, action.penalty),
        "objective": facts.objective,
        "duality_gap": facts.duality_gap,
        "members": [
            configuration_json(each.configuration, each.penalty) | {"share": each.share} for each in facts.members
        ],
    }


def agreed_json(documents: list[dict[str, Any]], typical: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    """The typical action's document, with null for each of some keys on which the actions differ."""
    return typical | {key: None for key in keys if any(each[key] != typical[key] for each in documents)}


def method_json(model: FittedModel) -> dict[str, Any]:
    by_action, typical = list(map(action_json, model.actions)), action_json(model.typical_action)
    document = {
        "rows": model.typical_action.training.rows,
        **agreed_json(by_action, typical, ("lambda", "objective", "duality_gap")),
        "ignored": [{"name": column.name, "reason": column.reason} for column in model.ignored],
    }
    names = model.action_set.names
    if names.are_given:
        document["actions"] = [{"name": name, **own} for name, own in zip(names.actions, by_action, strict=True)]
        document |= {"otherwise": names.otherwise, "treatment": model.treatment and model.treatment.column}
    return document


# What went into a model or a report, so that it can be checked and repeated.


RECORD_TITLE = "Record"


def file_lines(role: str, files: Iterable[FileRecord]) -> list[str]:
    return [f"{role} {_file_words(file)}" for file in files]


def _file_words(file: FileRecord) -> str:
    rows = "" if file.rows is None else f"{counted(file.rows, 'row')}, "
    return f"{file.name}: {rows}" + (f"SHA-256 {file.sha256}" if file.sha256 else "no hash, as it was no file on disk")


def period_lines(role: str, period: Period | None) -> list[str]:
    return [f"{role}: {period.column} from {period.first} to {period.last}"] if period else []


def training_lines(provenance: Provenance | None) -> list[str]:
    if provenance is None:
        return ["Fitted by edcli 0.1.0, which recorded no files and no command."]
    return [
        *file_lines("Trained on", provenance.files),
        *period_lines("Training period", provenance.period),
        f"Fitted by edcli {provenance.version}. To repeat the fit: {shlex.join(provenance.command)}",
    ]


def provenance_json(provenance: Provenance | None) -> dict[str, Any] | None:
    if provenance is None:
        return None
    period = provenance.period
    return {
        "files": list(map(to_json, provenance.files)),
        "period": period and {"column": period.column, "first": period.first, "last": period.last},
        "command": shlex.join(provenance.command),
        "version": provenance.version,
    }
