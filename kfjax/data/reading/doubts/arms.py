"""Is every label in the choice column an arm, and was every arm always on offer?"""

import itertools
import re
import string
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.reading.availability import find_chosen_arms
from kfjax.data.reading.columns import normalize_name
from kfjax.data.reading.per_arm import FEW_ARMS
from kfjax.data.source import Source, format_argument
from kfjax.data.study import BLOCK_NAME
from kfjax.errors import DataError
from kfjax.utils.text import brief

NO_RESPONSE = re.compile(
    r"\b((no|non|not) ?(resp\w*|answer\w*|choice|key|press)|timed? ?(out|limit)|too ?(slow|late|fast|early)"
    r"|miss|missed|missing|omission|omitted|invalid|nr)\b"
)
_MAYBE_NO_RESPONSE = re.compile(r"late|slow|early|skip|skipped|nothing|none \w+|escape|esc")


class Choices(NamedTuple):
    """The choice column, with the arms that were found in it."""

    source: Source
    name: str
    choice: np.ndarray  # each row's arm, or -1
    arms: list[Any]

    @property
    def listing(self) -> str:
        """The argument that says that these are the arms."""
        return format_argument("arms", self.arms) if len(self.arms) <= FEW_ARMS else "`arms`"

    def check_never_chosen(self, arm: Any, problem: str) -> None:
        """Raise a `DataError` at the first choice of this doubtful `arm`."""
        self.source.check_cells(
            self.name,
            self.choice == self.arms.index(arm),
            f"{problem} If it marks a missed trial, pass {format_argument('missing', [arm])}. If it is an "
            f"arm, list all the arms with {self.listing}. If such rows are not trials, choose the trials "
            "with `where`.",
        )


def check_words(choices: Choices) -> None:
    """Refuse a label unlike the others, and a word or a sign for no response beside two or more arms."""
    texts = [arm for arm in choices.arms if isinstance(arm, str)]
    if texts and len(choices.arms) - len(texts) > 1:
        choices.check_never_chosen(
            texts[0], "The other choices are numbers, so it needs a place in `missing` or `arms`."
        )
    rare = [
        arm for index, arm in enumerate(choices.arms[:FEW_ARMS]) if (choices.choice == index).mean() < 0.2
    ]
    if (
        len(choices.arms) - len(texts) == 1 < len(texts)
        and choices.arms[0] in rare
        and not 0 < choices.arms[0] < 9
    ):
        choices.check_never_chosen(choices.arms[0], "The other choices are text, so it looks like a code.")
    for arm in texts if len(choices.arms) > 2 else ():
        lone_sign = arm in ("-", "--", ".", "?") and all(each.isalnum() for each in texts if each != arm)
        if (
            lone_sign
            or NO_RESPONSE.search(normalize_name(arm))
            or (arm in rare and _MAYBE_NO_RESPONSE.fullmatch(normalize_name(arm)))
        ):
            choices.check_never_chosen(arm, "That looks like a mark for no response.")
        if len(parts := re.split(r"\s*[,;|]\s*", arm)) > 1 and set(parts) <= set(texts):
            choices.check_never_chosen(arm, "That lists more than one response.")


def check_unpaid(choices: Choices, reward: np.ndarray) -> None:
    """Refuse a choice that never pays, if it is a usual code or if chance cannot explain it."""
    chosen, arms = choices.choice >= 0, choices.arms
    if len(arms) < 3:
        return
    paid = (
        pd.Series(np.nan_to_num(reward[chosen])).groupby(choices.choice[chosen]).agg(["size", "min", "max"])
    )
    unpaid = pd.Series(np.nan_to_num(reward[chosen]) == 0).groupby(choices.choice[chosen]).mean()
    blank = pd.Series(np.isnan(reward[chosen])).groupby(choices.choice[chosen]).mean()
    if (
        blank.max() == 1
        and chosen.sum() >= 20
        and (blank[blank < 1] == 0).all()
        and (blank == 0).sum() > 1
        and len(arms) <= FEW_ARMS
    ):
        choices.check_never_chosen(
            arms[blank.idxmax()], "That choice never has a reward, as a missed trial has none."
        )
    for index, size, least, most in paid[paid["min"] == paid["max"]].itertuples():
        arm, usual = arms[index], unpaid.drop(index)
        code = type(arm) is int and (arm <= 0 or bool(re.fullmatch("99+", str(arm))))
        last_or_odd = index == len(arms) - 1 or (isinstance(arm, str) and not _are_consecutive(arms))
        outermost = len(arms) <= FEW_ARMS and (last_or_odd or (index == 0 and not _are_consecutive(arms)))
        unlikely = usual.max() ** size < 0.01 and size >= (5 if usual.max() else 2)
        if most == 0 and (usual < 1).any() and (code or (outermost and unlikely)):
            choices.check_never_chosen(
                arm, "That choice never pays, so it looks like a code for a missed trial."
            )
        odd_word = (
            isinstance(arm, str)
            and 4 < size < 0.15 * chosen.sum()
            and (paid["min"] == paid["max"]).sum() == 1
        )
        if (code or odd_word) and size > 1 and least < min(0, paid["min"].drop(index).min()):
            choices.check_never_chosen(arm, "That choice always costs the same, as a missed trial may.")


def check_rare_choices(choices: Choices, participant: np.ndarray, reward: np.ndarray) -> None:
    """Refuse a choice so rare beside the others that it looks like a slip of the finger or the program."""
    arms, counts = choices.arms, np.bincount(choices.choice[choices.choice >= 0], minlength=len(choices.arms))
    rare = [low for low, high in itertools.pairwise(np.sort(counts)[:-1]) if 12 * low <= high + 4]
    if len(arms) > FEW_ARMS or not rare:
        return
    common, n_participants = np.flatnonzero(counts > rare[-1]), participant.max() + 1
    for index in np.flatnonzero(counts <= min(rare[-1], max(1, 0.02 * counts.sum()))):
        rows = np.flatnonzero(choices.choice == index)
        # A poor arm is tried by most people, or by a lone participant in their first trials.
        tried = (
            len(set(participant[rows])) > n_participants / 2
            if n_participants > 1
            else rows[0] < 2 * len(arms)
        )
        # Or it is the next in line, and it paid less than most choices whenever it was tried.
        low = reward[rows] < np.nanmedian(np.append(reward[choices.choice >= 0], np.inf))
        poor = low.mean() >= 0.75 and len(set(reward[rows][low])) > 1
        if not (tried or (_are_consecutive(arms) and (poor or common[0] < index < common[-1]))):
            choices.check_never_chosen(
                arms[index], f"It is only {counts[index]:,} of {counts.sum():,} choices."
            )


def check_far_numbers(choices: Choices) -> None:
    """Refuse a number that stands apart, as 99 does beside 1 and 2, or −1 beside the key codes 37 and 39."""
    arms = choices.arms
    if len(arms) < 3 or not _are_uneven_numbers(arms):
        return
    if arms[0] <= 0 < arms[1] and not (arms[0] == 0 and arms[1] < 3):
        choices.check_never_chosen(arms[0], f"The other choices are {brief(arms[1:])}.")
    often_chosen = (choices.choice == len(arms) - 1).mean() > 0.7 / len(arms)
    on_keyboard = arms[-1] < 10 and often_chosen and len(arms) > 3  # as with the keys 1, 2, 9 and 0
    if arms[0] <= 1 and _is_range(arms[:-1]) and arms[-1] > 2 * arms[-2] + 1 and not on_keyboard:
        choices.check_never_chosen(arms[-1], f"The other choices are {brief(arms[:-1])}.")


def _are_uneven_numbers(arms: list[Any]) -> bool:
    """Whether the arms are whole numbers that skip some, but not evenly as a keypad's 2, 4, 6, 8 do."""
    if any(type(arm) is not int for arm in arms) or _is_range(arms) or arms == [-1, 1]:
        return False
    return len(arms) == 2 or len(set(np.diff(arms))) > 1


def check_numbering(choices: Choices) -> None:
    """Refuse whole numbers that count the arms but skip one. Key codes may skip any."""
    if not _are_uneven_numbers(arms := choices.arms):
        return
    every = range(min(arms[0], 1), arms[-1] + 1)
    if len(every) < 2 * len(arms) or arms[0] < FEW_ARMS < len(arms):
        after = int(np.argmax(np.diff(arms) > 1)) + 1
        choices.source.check_cells(
            choices.name,
            choices.choice == after,
            f"The choices are {brief(arms)}, which skip {arms[after - 1] + 1}. If nobody chose that arm, "
            f"pass {format_argument('arms', list(every) if len(every) <= FEW_ARMS else every)}. If there is "
            "no such arm, list the real ones in `arms`, and any code for a missed trial in `missing`.",
        )


def check_lettering(choices: Choices) -> None:
    """Refuse decks such as A, B and D."""
    letters = "".join(map(str, choices.arms))
    if letters.upper() in ("ABD", "ACD", "ABCE", "ABDE", "ACDE") and len(letters) == len(choices.arms):
        every = [chr(code) for code in range(ord(letters[0]), ord(letters[0]) + len(letters) + 1)]
        choices.source.check_cells(
            choices.name,
            choices.choice == len(letters) - 1,
            f"The choices are {brief(choices.arms)}, which skip a letter. If nobody chose that arm, pass "
            f"{format_argument('arms', every)}. If there is no such arm, pass {choices.listing}.",
        )


def _are_consecutive(arms: list[Any]) -> bool:
    """Whether the arms are consecutive numbers, or the first letters of the alphabet."""
    return _is_range(arms) or [str(arm).lower() for arm in arms] == list(string.ascii_lowercase[: len(arms)])


def _is_range(arms: list[Any]) -> bool:
    return all(type(arm) is int for arm in arms) and arms[-1] - arms[0] == len(arms) - 1


def check_levels(choices: Choices, names: list[str]) -> None:
    """Refuse levels of the block or context, even of one that was not named, that share no arm for anyone."""
    table = choices.source.table
    for name in names or filter(BLOCK_NAME.fullmatch, table) if len(choices.arms) > 3 else ():
        codes = cells.factorize(table[name])[0]
        if (codes >= 0).all():
            naming = (
                ""
                if names
                else f"{format_argument('block', name)} or {format_argument('context', name)}, and "
            )
            check_shared(choices, codes, len(codes), naming)


def check_shared(choices: Choices, block: np.ndarray, n_participants: int, naming: str = "") -> None:
    """Refuse blocks that seem each to have offered only some of the arms."""
    arms = choices.arms
    if len(arms) < 3:
        return
    chosen = find_chosen_arms(block, choices.choice, len(arms))
    size, length = chosen.sum(axis=1), np.bincount(block, choices.choice >= 0)
    informative = np.flatnonzero(
        (size > 1) & (length >= 2 * size)
    )  # long enough to show which arms there were
    if size.max() == len(arms) or size.max() > FEW_ARMS or len(np.unique(chosen[informative], axis=0)) < 2:
        return
    always_as_few = (
        len(informative) > max(2, n_participants) and np.mean(size[informative] == size.max()) > 0.8
    )
    always_as_few &= size.max() <= max(2, len(arms) / 2) and np.median(length[informative]) >= 3 * size.max()
    if always_as_few or not _are_connected(chosen, informative):
        one = informative[size[informative].argmax()]
        other = informative[(chosen[informative] & ~chosen[one]).sum(axis=1).argmax()]
        first, second = (
            f"{brief(list(itertools.compress(arms, chosen[each])))} from "
            + choices.source.place(int((block == each).argmax()))
            for each in sorted((one, other))
        )
        raise DataError(
            f"The blocks do not share their arms: the choices are {first}, but {second}. If each block "
            f'offered only the arms that were chosen in it, pass {naming}`offered="chosen"`, or name the '
            f"columns that show them as `offered`. If every arm was always on offer, list them with "
            f"{choices.listing}."
        )


def _are_connected(chosen: np.ndarray, informative: np.ndarray) -> bool:
    """Whether a chain of blocks that share an arm links all the `informative` blocks."""
    reached = chosen[informative[0]]
    while ((wider := chosen[(chosen & reached).any(axis=1)].any(axis=0)) != reached).any():
        reached = wider
    return bool((chosen[informative] & reached).any(axis=1).all())
