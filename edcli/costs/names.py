"""What the actions are called, and the words for giving one to every row."""

from dataclasses import dataclass

from edcli.spelling import YES_NO, level_key

DEFAULT_ACTION, DEFAULT_OTHERWISE = "act", "none"
# In an array of actions, which are numbered from 0.
NO_ACTION = -1

# The levels of a treatment that need no --control.
CONTROL_KEYS = frozenset(
    {no for _, no in YES_NO if no != "-1"}
    | {"none", "nothing", "control", "ctrl", "holdout", "untreated", "placebo", "no treatment"}
)
_NO_VERBS = CONTROL_KEYS | {yes for yes, _ in YES_NO} | {"treated", "treatment", "test"}


@dataclass(frozen=True)
class ActionNames:
    actions: tuple[str, ...] = (DEFAULT_ACTION,)
    otherwise: str = DEFAULT_OTHERWISE  # The name of not acting.
    are_given: bool = False  # If not, no output shows them.

    def place_of(self, name: str) -> int | None:
        keys = list(map(level_key, self.actions))
        return keys.index(level_key(name)) if self.are_given and level_key(name) in keys else None

    def for_all(self, action: int) -> str:
        """The policy that decides the same on every row, such as `refuse all`."""
        if action != NO_ACTION:
            name = self.actions[action]
            return "act on all" if name == DEFAULT_ACTION else f"{name} all" if _is_verb(name) else f"{name} for all"
        if _is_verb(self.otherwise):
            return f"{self.otherwise} all"
        if level_key(self.otherwise) not in CONTROL_KEYS:
            return f"{self.otherwise} for all"
        has_one_verb = len(self.actions) == 1 and self.actions[0] != DEFAULT_ACTION and _is_verb(self.actions[0])
        return f"{self.actions[0]} none" if has_one_verb else "act on none"


def _is_verb(name: str) -> bool:
    """Whether it can pass for one."""
    return name.isalpha() and len(name) > 1 and level_key(name) not in _NO_VERBS
