"""`kf.read`: from files or a data frame to checked `Data`."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from kfjax.data import cells
from kfjax.data.data import Data
from kfjax.data.reading import choices, doubts, ordering, rewards, totals
from kfjax.data.reading import feedback as full_feedback
from kfjax.data.reading.columns import Expected, Roles, find_roles, listed
from kfjax.data.reading.files import Request, load
from kfjax.data.reading.options import FEEDBACK_KINDS, GAP_KINDS, REWARD_KINDS, Options
from kfjax.data.reading.ordering import Order, Places, Rows
from kfjax.data.reading.proposal import require_columns
from kfjax.data.reading.selection import Selection, conditions, select
from kfjax.data.reading.sessions import rank_sessions
from kfjax.data.source import Source
from kfjax.data.study import Study
from kfjax.errors import DataError
from kfjax.utils.text import count, listing

MAX_PADDED_TRIALS = 10**9


def read(
    source: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame,
    *,
    participant: str | Sequence[str] | None = None,
    choice: str | None = None,
    reward: str | Sequence[str] | None = None,
    trial: str | Sequence[str] | None = None,
    block: str | Sequence[str] | None = None,
    context: str | Sequence[str] | None = None,
    where: str | Mapping[str, Any] | Sequence[str | Mapping[str, Any]] | None = None,
    forced: str | int | None = None,
    scored: str | None = None,
    offered: str | Sequence[str] | None = None,
    available: Sequence[str] | None = None,
    schedule: Sequence[str] | None = None,
    arms: Sequence[Any] | None = None,
    missing: Sequence[Any] | None = None,
    reward_as: Literal["payoff", "per_arm", "sum", "running_total", "loss"] | None = None,
    missing_reward: Sequence[Any] | None = None,
    feedback: str | None = None,
    unchosen: str | Sequence[str] | None = None,
    gaps: Literal["missed", "ignore"] | None = None,
    sheet: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> Data:
    """Read and check a table of bandit choices, or a lab's folder of logs.

    Left out, the first four columns are found under their own names or hBayesDM's (`subjID`, `outcome`),
    whatever the letter case. All other columns are kept, for conditions, covariates and output. A table that
    could mean two things is refused, and the message names the argument that states each. An argument that is
    given, even as `[]` or `{}`, ends the doubt about it.

    Args:
        source: A delimited text file, or an .xlsx, .parquet or .json file; a list, folder, BIDS data set or
            glob pattern of them, whose names label the participants if no column does; or a pandas or Polars
            frame, which is not changed.
        participant: The column, or columns, that tell people apart. `"file"` says that each file is one.
        choice: The column of chosen arms. A blank is a missed trial.
        reward: The column of rewards, or one column for each arm. A blank is a choice without feedback.
        trial: The column of trial numbers, or several, such as `["session", "trial"]`, across which beliefs
            carry on. Without one, or with `[]`, rows are in trial order.
        block: The column, or columns, at whose every change beliefs reset. It is never guessed.
        context: The column, or columns, whose every level keeps its own beliefs, however they interleave.
        where: The rows that are trials: `{"column": value}`, where the value may be a list, or `"column"` for
            those in which it is not blank. A list combines both forms.
        forced: A true/false column, or n for the first n trials of each block. They teach but are not scored.
        scored: A true/false column. Choices where it is false teach but are not scored.
        offered: Columns whose cells name the arms on offer, or `"chosen"` if each block or context offers
            the arms that were chosen in it.
        available: One true/false column for each arm, saying whether it was on offer.
        schedule: One column for each arm of payoffs or true means, kept only for simulation.
        arms: The arms' labels in order. The default is those that were chosen or offered, sorted.
        missing: Further codes for a missed trial in the choice column, such as `[0]`.
        reward_as: What the reward columns hold: the `"payoff"`, one payoff `"per_arm"`, parts to `"sum"`, a
            `"running_total"`, or a `"loss"`, which is negated.
        missing_reward: Codes for a reward that was not shown, such as `[-999]`.
        feedback: `"full"` if every reward cell that is not blank was shown, so that unchosen arms learn too;
            a true/false column if only on some trials; or `"partial"` if only the chosen arm's ever was.
        unchosen: The column of what the other of two arms on offer paid, blank where it was not shown.
        gaps: Whether skipped trial numbers are `"missed"` trials, or to `"ignore"`. By default a few are
            missed trials, and a counter that mostly skips is refused.
        sheet: The workbook's sheet, or sheets, to read.
        encoding: The text files' encoding, if it is not UTF-8, UTF-16 or Windows-1252.

    Raises:
        DataError: If the table is unusable or ambiguous. The message names the place and the remedy.
    """
    stated = {name: value for name, value in locals().items() if value is not None and name != "source"}
    for name, known in ("gaps", GAP_KINDS), ("reward_as", REWARD_KINDS):
        if stated.get(name, known[0]) not in known:
            raise DataError(f"`{name}` must be {listing(map(repr, known), 'or')}, not {stated[name]!r}.")
    if listed(offered) and listed(available):
        raise DataError("`offered` and `available` both say which arms were on offer. Give only one.")
    forced_column, n_forced = _column_or_count(forced)
    as_chosen = listed(offered) == ["chosen"]
    given = {role: stated.get(role) for role in Roles._fields} | {"forced": forced_column}
    given["offered"] = None if as_chosen else offered
    if feedback is not None and not isinstance(feedback, str):
        raise DataError(f'`feedback` must be "full", "partial" or a true/false column, not {feedback!r}.')
    given["feedback"] = None if feedback in FEEDBACK_KINDS else feedback
    wanted = conditions(where)
    request = Request(Expected.of(given, wanted or ()), wanted, listed(sheet), encoding, participant is None)
    selection = select(load(source, request), wanted)
    if wanted != {}:
        doubts.rows.check_summaries(selection.source)
    roles = find_roles(selection.source, given)
    # A `where` that only picks files, as of one BIDS task, says nothing about their rows.
    rows_unstated = wanted is None or bool(wanted and wanted.keys() <= selection.source.from_names)
    require_columns(selection.source, roles, source, stated, find_rows=rows_unstated)
    if rows_unstated:
        doubts.rows.check_other_rows(selection.source, roles, add=wanted is not None)
    options = Options(
        stated=frozenset(stated),
        arms=None if arms is None else listed(arms),
        missing=listed(missing),
        n_forced=n_forced,
        offered_as_chosen=as_chosen,
        reward_as=reward_as,
        missing_reward=listed(missing_reward),
        feedback=feedback if feedback in FEEDBACK_KINDS else None,
        gaps=gaps,
        in_row_order=trial is not None and not listed(trial),
    )
    return Data(_study(selection, roles, options))


def _column_or_count(forced: Any) -> tuple[str | None, int]:
    if not isinstance(forced, numbers.Real):
        return forced, 0
    if isinstance(forced, bool) or forced < 0 or not float(forced).is_integer():
        raise DataError(f"`forced` must be a true/false column or a number of trials, not {forced!r}.")
    return None, int(float(forced))


def _study(selection: Selection, roles: Roles, options: Options) -> Study:
    source = selection.source
    choice, arms = choices.encode(source, roles, options.arms, options.missing)
    chosen = choice >= 0
    by_side = _rewards_by_side(roles, arms, options)
    roles = _in_order_of_arms(source, roles, arms, options, by_side)
    paying = choices.side_chosen(source, roles.offered, choice, arms) if by_side else choice
    source = rewards.from_later_rows(selection, roles, chosen)
    selection = selection._replace(source=source)
    rows, order, places = _arranged(selection, roles, options)
    written = rewards.combine(source, roles.reward, paying, options.reward_as, options.missing_reward)
    if options.arms is None and not roles.offered:
        found = doubts.arms.Choices(source, roles.choice[0], choice, arms)
        _doubt_arms(found, roles, options, written, rows, order)
    reward, notes = _payoffs(selection, roles, options, paying, written, rows, order, places)
    played = {"choice": choice, "reward": written}
    if roles.block and not options.in_row_order:
        doubts.blocks.check_repeats(source, roles, rows, order, places, played)
    if not (roles.trial or options.in_row_order):
        doubts.blocks.check_doubled(source, rows, order, played)
    forced = places.trial_in_block < options.n_forced
    forced = source.flags(roles.forced[0], needed=chosen) if roles.forced else forced
    scored = source.flags(roles.scored[0], needed=chosen) if roles.scored else chosen
    table, aliases = _table(source, roles, rows, places, cells.spread(choice, arms), reward, options)
    available = _available(source, roles, options, choice, arms, rows, order)
    if available is not None and options.offered_as_chosen and (sole := (available.sum(axis=1) == 1).sum()):
        notes.append(f"Only one arm is known to have been on offer on {count(sole, 'trial')}.")
    known = full_feedback.Choices(arms, choice, reward, available, by_side=bool(by_side))
    unchosen, feedback_notes = full_feedback.read_unchosen(source, roles, options, known)
    reward_columns = (aliases.get(name, name) for name in [*roles.reward, *roles.unchosen])
    study = Study(
        table=table,
        file=source.file,
        aliases=aliases,
        participants=rows.labels,
        arms=arms,
        participant=rows.participant,
        trial=places.trial,
        first=places.trial_in_block == 0,
        choice=choice,
        forced=chosen & forced,
        scored=chosen & scored & ~forced,
        available=available,
        payoffs=_schedule(source, roles.schedule, chosen, options) if roles.schedule else None,
        time=places.time if roles.context else None,
        notes=(*source.notes, *_people_left_out(selection, roles), *notes, *feedback_notes),
        unchosen=unchosen,
        outcome_columns=tuple(name for name in reward_columns if name != "reward"),
    )
    if unchosen is None:
        return study
    if study.payoffs is None:
        return dataclasses.replace(
            study, payoffs=full_feedback.infer_schedule(study.shown, choice, available)
        )
    return dataclasses.replace(study, payoffs=np.where(np.isnan(study.payoffs), study.shown, study.payoffs))


def _rewards_by_side(roles: Roles, arms: list[Any], options: Options) -> list[str] | None:
    """The reward columns in the order of `offered`, if they are named for its sides and not for the arms."""
    if not roles.offered or options.reward_as == "sum" or choices.by_name(roles.reward, arms):
        return None
    return choices.by_name(roles.reward, roles.offered)


def _in_order_of_arms(
    source: Source, roles: Roles, arms: list[Any], options: Options, by_side: list[str] | None
) -> Roles:
    """The roles, with columns for each arm matched to the arms: by name if possible, else by position."""
    if options.reward_as is None and len(roles.reward) == 1:
        doubts.rewards.check_losses_left_out(source, roles.reward[0])
    elif options.reward_as is None and not (by_side or choices.by_name(roles.reward, arms)):
        doubts.rewards.check_parts(source, roles.reward)
    if options.reward_as == "running_total" and len(roles.reward) > 1:
        raise DataError(f"A running total is one column, but `reward` names {choices.brief(roles.reward)}.")
    per_arm = options.reward_as == "per_arm" or (len(roles.reward) > 1 and options.reward_as != "sum")
    for role in ["reward", "available", "schedule"] if per_arm and not by_side else ["available", "schedule"]:
        if (names := getattr(roles, role)) and len(names) != len(arms):
            raise _count_error(role, names, arms, options.missing)
        roles = roles._replace(**{role: choices.by_name(names, arms) or names})
    return roles._replace(reward=by_side or roles.reward)


def _count_error(role: str, names: list[str], arms: list[Any], missing: list[Any]) -> DataError:
    advice = "List the arms in `arms` if some were never chosen, and codes for a missed trial in `missing`."
    if missing and len(names) > len(arms):
        advice = f"If {missing[0]!r} is an arm, take it out of `missing`. Otherwise list the arms in `arms`."
    parts = ' If they are parts of one payoff, pass `reward_as="sum"`.' if role == "reward" else ""
    return DataError(
        f"`{role}` names {choices.brief(names)}, but the arms are {choices.brief(arms)}. Give one column for "
        f"each arm. {advice}{parts}"
    )


def _arranged(selection: Selection, roles: Roles, options: Options) -> tuple[Rows, Order, Places]:
    source = selection.source
    if "participant" not in options.stated and "participant" in source.from_names and not source.bids:
        doubts.participants.check_files_are_people(source)
    rows = _rows(source, roles, in_row_order=options.in_row_order)
    if not options.in_row_order:
        doubts.participants.check_merged_files(source, roles, rows)
    order = ordering.arrange(source, rows)
    if roles.block and "context" not in options.stated:
        doubts.blocks.check_interleaved(source, roles, rows, order)

    def left_out(before: np.ndarray, after: np.ndarray, own_counter: bool) -> Any:
        groups = [
            *roles.participant,
            *roles.trial[:-1],
            *roles.block,
            *(roles.context if own_counter else []),
        ]
        return selection.left_out_between(roles.trial[-1], groups, before, after)

    gaps = None
    if roles.trial and options.gaps != "ignore":
        gaps = ordering.find_gaps(rows, order, left_out)
    places = ordering.place(source, rows, order, gaps)
    if gaps is not None and options.gaps is None:
        doubts.blocks.check_steps(source, roles.trial[-1], gaps, rows.participant)
    _check_size(rows, places)
    return rows, order, places


def _payoffs(
    selection: Selection,
    roles: Roles,
    options: Options,
    choice: np.ndarray,
    reward: np.ndarray,
    rows: Rows,
    order: Order,
    places: Places,
) -> tuple[np.ndarray, list[str]]:
    """Each row's own payoff, and what the summary should say about them."""
    source, names, chosen = selection.source, roles.reward, choice >= 0
    if "missing_reward" not in options.stated:
        for arm, name in enumerate(names):
            used = chosen if len(names) == 1 or options.reward_as == "sum" else choice == arm
            written = rewards.as_written(source, name, used, ())
            doubts.rewards.check_codes(source, name, np.where(used, written, np.nan))
    if options.reward_as is None and len(names) == 1:
        doubts.rewards.check_total(source, names[0], order, choice, reward)
    if options.reward_as == "running_total":
        after_gap = np.zeros(len(chosen), bool)
        if options.gaps is None:  # such rows may have been deleted, with their payoffs
            after_gap[order.gathered] = np.diff(places.trial[order.gathered], prepend=0) > 1
        return totals.payoffs(selection, roles, reward, chosen, rows, order, after_gap)
    losses = (
        rewards.positive_losses(source, names, options.missing_reward) if options.reward_as == "sum" else []
    )
    return reward, [
        f"Column {name!r} gives losses as positive numbers, so it was subtracted." for name in losses
    ]


def _doubt_arms(
    found: doubts.arms.Choices, roles: Roles, options: Options, reward: np.ndarray, rows: Rows, order: Order
) -> None:
    """Question the arms that were found in the choice column, unless columns for each arm confirm them."""
    per_arm = [roles.available, roles.schedule, roles.reward if options.reward_as != "sum" else []]
    if any(choices.by_name(names, found.arms) for names in per_arm):
        return
    no_codes = "missing" in options.stated and not options.missing
    no_codes |= found.arms == choices.arms_with_payoffs(found.source)
    if not no_codes:
        doubts.arms.check_words(found)
        doubts.arms.check_unpaid(found, reward)
    if options.offered_as_chosen or any(len(names) == len(found.arms) for names in per_arm):
        return
    if "offered" not in options.stated:
        doubts.arms.check_shared(found, order.beliefs, len(rows.labels))
        doubts.arms.check_levels(found, [*roles.block, *roles.context])
    if not no_codes:
        doubts.arms.check_strays(found, rows.participant, reward)
        doubts.arms.check_far_numbers(found)
    doubts.arms.check_numbering(found)
    doubts.arms.check_lettering(found)


def _check_size(rows: Rows, places: Places) -> None:
    row = places.trial.argmax()
    if len(rows.labels) * (int(places.trial[row]) + 1) > MAX_PADDED_TRIALS:
        raise DataError(
            f"Padding {len(rows.labels):,} participants to the {places.trial[row] + 1:,} trials of "
            f"participant {rows.labels[rows.participant[row]]!r} passes the limit of "
            f"{MAX_PADDED_TRIALS:,} trials. Check `participant`, or read the table in parts."
        )


def _available(
    source: Source,
    roles: Roles,
    options: Options,
    choice: np.ndarray,
    arms: list[Any],
    rows: Rows,
    order: Order,
) -> np.ndarray | None:
    if options.offered_as_chosen:
        label = pd.factorize(rows.block * (rows.context.max() + 1) + rows.context)[0]
        available = choices.offered_as_chosen(order.beliefs, label, choice, len(arms))
    elif roles.offered:
        available = choices.offered_in_cells(source, roles, choice, arms, options.missing)
    elif roles.available:
        available = np.column_stack([source.flags(name, needed=choice >= 0) for name in roles.available])
        remedy = (
            "That arm was chosen, so it was on offer. Check that `available` follows the order of `arms`."
        )
        for arm, name in enumerate(roles.available):
            source.refuse(name, (choice == arm) & ~available[:, arm], remedy)
    else:
        return None
    return available | ~available.any(axis=1, keepdims=True)  # a rule needs an arm even on a missed trial


def _schedule(source: Source, names: list[str], chosen: np.ndarray, options: Options) -> np.ndarray:
    remedy = "`schedule` needs a finite number for every arm on every trial with a choice."
    coded = np.column_stack([rewards.coded(source, name, options.missing_reward) for name in names])
    columns = [
        source.numbers(name, needed=chosen & ~coded[:, arm], remedy=remedy) for arm, name in enumerate(names)
    ]
    payoffs = np.where(coded, np.nan, np.column_stack(columns))
    return 0 - payoffs if options.reward_as == "loss" else payoffs


def _people_left_out(selection: Selection, roles: Roles) -> list[str]:
    if selection.kept.all() or len(roles.participant) > 1:
        return []
    codes, labels = cells.distinct(selection.whole.table[roles.participant[0]])
    gone = [labels[code] for code in np.setdiff1d(codes[codes >= 0], codes[selection.kept])]
    return [f"No trials were left of {count(len(gone), 'participant')}: {listing(gone)}."] if gone else []


def _rows(source: Source, roles: Roles, *, in_row_order: bool) -> Rows:
    participant, labels = _groups(source, roles.participant, "participant")
    session = block = context = np.zeros(len(participant), np.intp)
    trial = None
    if roles.block:
        codes, names = _groups(source, roles.block, "block")
        block = cells.ranks(names)[codes]
    if roles.context:
        context = _groups(source, roles.context, "context")[0]
    if roles.trial:
        remedy = (
            "Every trial needs a trial number. Correct it, or choose the rows that are trials with `where`."
        )
        trial = source.numbers(roles.trial[-1], needed=np.ones(len(participant), dtype=bool), remedy=remedy)
    if not in_row_order:
        session = rank_sessions(source, roles, participant)
    return Rows(participant, labels, session, block, context, trial)


def _groups(source: Source, names: list[str], role: str) -> tuple[np.ndarray, list[Any]]:
    """Each row's group and the groups' labels, which are tuples if several columns make them."""
    parts = [source.labels(name, role=role) for name in names]
    if len(parts) == 1:
        return parts[0]
    group = parts[0][0]
    for codes, labels in parts[1:]:
        group = pd.factorize(group * len(labels) + codes)[0]
    heads = np.unique(group, return_index=True)[1]
    return group, list(zip(*(cells.objects(labels)[codes[heads]] for codes, labels in parts), strict=True))


def _table(
    source: Source,
    roles: Roles,
    rows: Rows,
    places: Places,
    choice: pd.Series,
    reward: np.ndarray,
    options: Options,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table under the standard column names, and where each renamed column went."""
    columns = {"participant": cells.spread(rows.participant, rows.labels)}
    if len(roles.block) == 1:
        columns["block"] = cells.spread(*source.labels(roles.block[0], role="block"))
    elif roles.block:
        columns["block"] = places.block + 1
    trial = places.time + 1 if rows.trial is None else rows.trial
    whole = (trial % 1 == 0).all() and np.abs(trial).max() < 2**53
    columns |= {"trial": trial.astype(np.int64) if whole else trial, "choice": choice, "reward": reward}
    renamed = {getattr(roles, role)[0]: role for role in columns if len(getattr(roles, role)) == 1}
    renamed |= dict.fromkeys(roles.trial[-1:], "trial")
    if options.reward_as in ("running_total", "loss"):  # the column holds other numbers, so it is kept too
        renamed.pop(roles.reward[0], None)
    for name in [name for name in source.table.columns if name not in renamed]:
        free = name
        while free in columns or (free != name and free in source.table.columns):
            free += "_original"
        columns[free], renamed[name] = source.kept(name), free
    table = pd.DataFrame(columns, copy=True).set_axis(source.table.index.copy(deep=True))
    return table, {name: new for name, new in renamed.items() if name != new}
