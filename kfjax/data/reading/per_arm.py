"""Match columns with the arms whose labels they bear, as `pay_left`, `payleft` and `mu_L` bear "left"."""

from collections.abc import Sequence
from typing import Any

from kfjax.data.reading.columns import split_words

FEW_ARMS = 10  # up to here, labels are a person's invention and may be abbreviated or mistyped


def match_by_name(names: list[str], arms: Sequence[Any]) -> list[str] | None:
    """The columns in the order of the arms, if each bears the name of a different one, as `pay_left` does."""
    if len(names) != len(arms):
        return None
    columns, labels = distinguishing_words(names), distinguishing_words(arms)
    position = {name.casefold(): index for index, name in enumerate(names)}
    exact = [[position[key]] if (key := str(arm).casefold()) in position else [] for arm in arms]
    matches = [exact, _match_by_word(labels, columns)]
    if len(arms) <= FEW_ARMS:  # L for left or mid for middle, in the arm or in the column, and payleft
        matches += [
            _match_by_word(labels, _expand_prefixes(columns)),
            _match_by_word(_expand_prefixes(labels), columns),
        ]
        matches += _match_by_affix(list(position), [str(arm).casefold() for arm in arms])
    for found in matches:
        if sorted(found) == [[index] for index in range(len(names))]:
            return [names[index] for (index,) in found]
    return None


def _expand_prefixes(names: list[set[str]]) -> list[set[str]]:
    """Each name's words replaced by all their prefixes."""
    return [{word[: n + 1] for word in each if word.isalpha() for n in range(len(word))} for each in names]


def _match_by_affix(names: list[str], arms: list[str]) -> list[list[list[int]]]:
    """For each way to read a name as the first arm's label within other text, the like names of all arms."""
    affixes = [(name.removesuffix(arms[0]), "") for name in names if name.endswith(arms[0])]
    affixes += [("", name.removeprefix(arms[0])) for name in names if name.startswith(arms[0])]
    return [
        [[index for index, name in enumerate(names) if name == before + arm + after] for arm in arms]
        for before, after in affixes
    ]


def _match_by_word(labels: list[set[str]], columns: list[set[str]]) -> list[list[int]]:
    """For each label, the columns that share a word with it."""
    holders: dict[str, set[int]] = {}
    for index, each in enumerate(columns):
        for word in each:
            holders.setdefault(word, set()).add(index)
    return [sorted(set().union(*(holders.get(word, ()) for word in each))) for each in labels]


def distinguishing_words(names: Sequence[Any]) -> list[set[str]]:
    """Each name's words, without those that all the names share."""
    found = [{word.lstrip("0") or "0" for word in split_words(name)} for name in names]
    common = set.intersection(*found)
    return [each - common for each in found]
