"""Rules: a tree of a few questions, with an expected gain on each branch, and its forms as text and as SQL.

A missing value answers no to every question but one that asks for it. So the branches can be read from the top down,
where the first that fits a row decides it, as in a CASE. `training/rules.py` finds the tree.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from edcli import sql
from edcli.arrays import SECONDS_IN_A_DAY, Array
from edcli.costs.expression import column_text, level_text
from edcli.errors import UsageError
from edcli.features.kinds import FIRST_LEVEL, MISSING, CategoryFeature, Feature, category_codes
from edcli.models.base import Function, Learner, Settings
from edcli.models.scores import Contributions
from edcli.options import MOST_DEPTH
from edcli.sql import Query, Sql
from edcli.stored import Count, Stored, require
from edcli.text import mention

_Bounded = Annotated[float, Meta(ge=-1e100, le=1e100)]
_OPPOSITES = {"<": ">=", ">=": "<"}


class Question(Stored, frozen=True):
    """A test of one column."""

    feature: Count
    test: Literal["<", ">=", "missing", "in"]
    cut: _Bounded = 0.0  # In the column's own units.
    offset: _Bounded = 0.0  # That of the feature.
    codes: tuple[Count, ...] = ()  # Of the levels that are `in`, which may include MISSING.

    def answers(self, matrix: Array) -> Array:
        """Return the mask of the rows that answer yes."""
        values = matrix[self.feature]
        if self.test == "in":
            return np.isin(category_codes(values), self.codes)
        if self.test == "missing":
            return np.asarray(np.isnan(values))
        cut = np.float32(self.cut - self.offset)
        return np.asarray(values < cut if self.test == "<" else values >= cut)

    def text(self, features: Sequence[Feature], answer: bool = True) -> str:
        """Write an expression that is true on just the rows that give this answer."""
        feature = features[self.feature]
        name = column_text(feature.name)
        if self.test == "in":
            levels = [level_text("" if code == MISSING else feature.level_of(code)) for code in self.codes]
            if len(levels) == 1:
                return f"{name} {'==' if answer else '!='} {levels[0]}"
            return f"{name} {'in' if answer else 'not in'} ({', '.join(levels)})"
        is_missing = f"missing({', '.join([name, *map(level_text, feature.missing_words)])})"
        if self.test == "missing":
            return is_missing if answer else f"not {is_missing}"
        cut = level_text(feature.text_of(self.cut)) if feature.moves_with_time else feature.text_of(self.cut)
        return f"{name} {self.test} {cut}" if answer else f"({name} {_OPPOSITES[self.test]} {cut} or {is_missing})"

    def sql(self, query: Query, asked: Sequence[Question]) -> Sql:
        """Write the test. `asked` has all the questions of the rule, for which each column is read only once."""
        feature = query.features[self.feature]
        assert isinstance(feature, Feature)
        if isinstance(feature, CategoryFeature):
            of_column = {code for each in asked if each.feature == self.feature for code in each.codes}
            return feature.has_code_sql(query, self.codes, of_column)
        if feature.moves_with_time:
            value = query.seconds(feature.name)
            cut = sql.integer(self.cut * SECONDS_IN_A_DAY).commented(feature.text_of(self.cut))
        else:
            value = query.unbounded_number(feature.name)
            cut = sql.integer(self.cut) if self.cut.is_integer() and abs(self.cut) < 2**53 else sql.number(self.cut)
        return value.is_null() if self.test == "missing" else value < cut if self.test == "<" else value >= cut

    def matches(self, features: Sequence[Feature]) -> bool:
        """Tell whether a loaded question suits its feature."""
        if self.feature >= len(features) or not can_be_asked(feature := features[self.feature]):
            return False
        are_levels = all(code == MISSING or FIRST_LEVEL <= code < feature.code_count for code in self.codes)
        is_day = not feature.moves_with_time or -1e6 <= self.cut <= 3e6
        has_codes = (self.test == "in") == bool(self.codes) != feature.is_ordered
        return are_levels and is_day and has_codes and self.offset == feature.offset


def can_be_asked(feature: Feature) -> bool:
    """Tell whether a feature is a column as it stands. A person could not type a test of one that is derived."""
    return not feature.date_part and feature.kind != "text"


class Node(Stored, frozen=True):
    """Some of the training rows, and any question that divides them further."""

    rows: Count
    gain: _Bounded  # What acting on one of them is expected to gain.
    split: Split | None = None


class Split(Stored, frozen=True):
    """A question, and the rows with each answer."""

    question: Question
    yes: Node
    no: Node


class Branch(NamedTuple):
    """A leaf of a tree, and the way to it."""

    questions: tuple[Question, ...]  # Those answered yes. A no follows from failing the earlier branches.
    leaf: Node
    changes: tuple[tuple[int, float], ...]  # For each question on the way, its feature and what it adds to the gain.


class Tree(Function, frozen=True, tag="tree"):
    """One action's expected gain. All the actions of a model have the same questions."""

    root: Node

    @cached_property
    def branches(self) -> list[Branch]:
        """The branches in the order in which they are read. The last has no question."""

        def below(branch: Branch) -> Iterator[Branch]:
            if (split := branch.leaf.split) is None:
                yield branch
                return
            for node, asked in ((split.yes, (split.question,)), (split.no, ())):
                # Of two cuts on the same side of a column, the later is the narrower.
                replaced = [(each.feature, each.test) for each in asked]
                earlier = [each for each in branch.questions if (each.feature, each.test) not in replaced]
                change = split.question.feature, node.gain - branch.leaf.gain
                yield from below(Branch((*earlier, *asked), node, (*branch.changes, change)))

        return list(below(Branch((), self.root, ())))

    @property
    def depth(self) -> int:
        return max(len(branch.changes) for branch in self.branches)

    @cached_property
    def questions(self) -> list[Question]:
        return list(dict.fromkeys(question for branch in self.branches for question in branch.questions))

    def branch_of(self, matrix: Array) -> Array:
        """Find the index of each row's branch."""
        answers = {question: question.answers(matrix) for question in self.questions}
        index = np.full(matrix.shape[1], len(self.branches) - 1)
        for number, branch in reversed(list(enumerate(self.branches[:-1]))):
            index[np.logical_and.reduce([answers[question] for question in branch.questions])] = number
        return index

    def score(self, matrix: Array) -> Array:
        return np.array([branch.leaf.gain for branch in self.branches]).take(self.branch_of(matrix))

    def contributions(self, matrix: Array) -> Contributions:
        by_branch = np.zeros((len(matrix), len(self.branches)))
        for number, branch in enumerate(self.branches):
            for feature, change in branch.changes:
                by_branch[feature, number] += change
        return Contributions(self.root.gain, by_branch.take(self.branch_of(matrix), axis=1))

    def cuts(self) -> dict[int, list[float]]:
        found: dict[int, list[float]] = {}
        for question in self.questions:
            if question.test in _OPPOSITES:
                found.setdefault(question.feature, []).append(question.cut - question.offset)
        return found

    def sql(self, query: Query) -> Sql:
        *earlier, last = self.branches
        branches = [
            (sql.all_of([question.sql(query, self.questions) for question in branch.questions]), branch.leaf.gain)
            for branch in earlier
        ]
        return query.laid_out(sql.case(branches, last.leaf.gain), "rule_gain")

    def check(self, features: Sequence[Feature]) -> None:
        require(self.depth <= MOST_DEPTH, "a rule is too deep")
        require(all(each.matches(features) for each in self.questions), "a rule's question does not match its column")

    def condition(self, features: Sequence[Feature], is_chosen: Sequence[bool]) -> str:
        """Write an expression that is true on just some of the branches."""
        chosen = iter(is_chosen)

        def alternatives(node: Node) -> list[str]:
            """List the conditions of which one has to hold. An empty one always does."""
            if (split := node.split) is None:
                return [""] if next(chosen) else []
            yes, no = alternatives(split.yes), alternatives(split.no)
            if yes == no:
                return yes
            found = []
            for answer, then, otherwise in ((True, yes, no), (False, no, yes)):
                test = split.question.text(features, answer)
                if then == [""]:
                    found.append(test)
                elif otherwise == [""]:  # The other answer is enough by itself, and so need not be ruled out.
                    found += then
                elif then:
                    found.append(f"{test} and {then[0]}" if len(then) == 1 else f"{test} and ({' or '.join(then)})")
            return found

        return " or ".join(each or "1" for each in alternatives(self.root)) or "0"


@dataclass(frozen=True)
class RulesLearner(Learner):
    """The learner of rules. It takes all the actions at once, and so has no path for a single task."""

    name = "rules"
    words = "a rule"
    function_type = Tree
    methods = ("regression",)  # Its branches hold mean gains, and it leaves no method to choose.
    can_be_monotone = False
    is_only_on_request = True
    uses_lightgbm = True  # For the automatic choice, from which it learns.

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        rules = mention("--learner", "rules")
        if settings.loss or settings.method not in (None, "auto"):
            flag = mention("--loss") if settings.loss else mention("--method", settings.method)
            raise UsageError(f"{rules} searches for the most profit directly, so it takes no {flag}.")
        if settings.score:
            raise UsageError(
                f"{rules} takes no {mention('--score')}. For cuts on that column alone, name it in "
                f"{mention('--features')}."
            )
