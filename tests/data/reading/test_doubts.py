"""What could mean two things is refused until it is stated, and what is ordinary is never refused."""

import numpy as np
import pandas as pd
import pytest

from kfjax.data.reading.read import read
from kfjax.errors import DataError

PEOPLE, TRIALS = 4, 60
N = PEOPLE * TRIALS
RNG = np.random.default_rng(0)
TRIAL = np.tile(np.arange(1, TRIALS + 1), PEOPLE)
PERSON = np.repeat(np.arange(1, PEOPLE + 1), TRIALS)
BLOCK = (TRIAL - 1) // 20 + 1
WITHIN = (TRIAL - 1) % 20 + 1
PAY, COIN, SIDE = RNG.normal(50, 12, N).round(), RNG.integers(2, size=N), RNG.integers(2, size=N)
SOME = np.isin(np.arange(N), RNG.choice(N, 24, replace=False))
ONE = np.arange(N) == 100


def study(**columns):
    usual = {"participant": PERSON, "trial": TRIAL, "choice": SIDE + 1, "reward": PAY}
    return pd.DataFrame({name: values for name, values in (usual | columns).items() if values is not None})


def among(*labels):
    return np.random.default_rng(1).choice(np.array(labels, dtype=object), N)


def where(rows, value, otherwise):
    return pd.Series(otherwise, index=range(N), dtype=object).mask(rows, value)


def total(pay, by=PERSON):
    return pd.Series(pay).groupby(by).cumsum()


BLOCKED = {"block": "block"}
# The columns, the arguments, the refusal, and a further argument that ends the doubt.
DOUBTFUL = {
    "an arm that nobody chose": (
        {"choice": among(1, 2, 4)},
        {},
        r"skip 3.*arms=\[1, 2, 3, 4\]",
        {"arms": [1, 2, 4]},
    ),
    "a far code": ({"choice": where(SOME, 99, SIDE + 1)}, {}, r"missing=\[99\]", {"missing": [99]}),
    "a code beside key codes": (
        {"choice": where(SOME, -1, 37 + 2 * SIDE)},
        {},
        r"missing=\[-1\]",
        {"missing": [-1]},
    ),
    "a code that never wins": (
        {"choice": where(SOME, 3, SIDE + 1), "reward": where(SOME, 0, COIN)},
        {},
        r"missing=\[3\]",
        {"arms": [1, 2, 3]},
    ),
    "a code with a penalty": (
        {"choice": where(SOME, 0, SIDE + 1), "reward": where(SOME, -5, PAY)},
        {},
        r"missing=\[0\]",
        {"missing": [0]},
    ),
    "a word for no response": (
        {"choice": where(SOME, "TooSlow", among("f", "j"))},
        {},
        "TooSlow",
        {"missing": ["tooslow"]},
    ),
    "a stray key": ({"choice": where(ONE, "g", among("f", "j"))}, {}, "only 1 of 240", {"missing": ["g"]}),
    "other keys for some people": (
        {"choice": np.where(PERSON > 2, among("d", "k"), among("f", "j"))},
        {},
        "share",
        {"offered": "chosen"},
    ),
    "pairs that overlap": (
        {"block": BLOCK, "choice": (BLOCK + SIDE) % 3 + 1},
        BLOCKED,
        "share",
        {"offered": "chosen"},
    ),
    "new arms in a block that is not named": (
        {"game": BLOCK, "choice": 2 * BLOCK + SIDE},
        {},
        'block="game"',
        {"block": "game", "offered": "chosen"},
    ),
    "new arms in short blocks": (
        {"block": (TRIAL - 1) // 3, "choice": (TRIAL - 1) // 3 % 2 * 2 + SIDE},
        BLOCKED | {"context": []},
        "share",
        {"offered": "chosen"},
    ),
    "a deck that nobody chose": ({"choice": among("A", "B", "D")}, {}, '"C"', {"arms": list("ABCD")}),
    "a number among words": ({"choice": where(SOME, -1, among("f", "j"))}, {}, "a code", {"missing": [-1]}),
    "late": ({"choice": where(SOME, "late", among("f", "j"))}, {}, "no response", {"missing": ["late"]}),
    "a word with a penalty": (
        {"choice": where(SOME, "x", among("f", "j")), "reward": where(SOME, -1, PAY)},
        {},
        "costs the same",
        {"missing": ["x"]},
    ),
    "two keys in a cell": (
        {"choice": where(SOME, "f,j", among("f", "j"))},
        {},
        "lists",
        {"missing": ["f,j"]},
    ),
    "a survey's answer": (
        {"choice": where(TRIAL == 1, "yes", among("f", "j")), "reward": where(TRIAL == 1, None, COIN)},
        {},
        "never has a reward",
        {"missing": ["yes"]},
    ),
    "amounts won and lost": (
        {"reward": None, "win_amount": PAY, "loss_amount": 50 * COIN},
        {"reward": "win_amount"},
        "loss_amount",
        {"reward_as": "payoff"},
    ),
    "a win and a fee": (
        {"win": PAY, "fee": COIN},
        {"reward": ["win", "fee"]},
        "parts",
        {"reward_as": "per_arm"},
    ),
    "-998": ({"reward": where(SOME, -998, PAY)}, {}, r"missing_reward=\[-998\]", {"missing_reward": []}),
    "-999.9": ({"reward": where(SOME, -999.9, PAY)}, {}, "-999.9", {"missing_reward": [-999.9]}),
    "the total of a deck that rarely loses 1,250": (
        {"reward": 2000 + total(np.where(SOME & (COIN == 1), -1150, 50 + 50 * SIDE))},
        {},
        "running total",
        {"reward_as": "running_total"},
    ),
    "one person's steps of two": ({"trial": TRIAL * (1 + (PERSON == 2))}, {}, "steps", {"gaps": "ignore"}),
    "rows of feedback that repeat the choice": (
        {
            "trial": None,
            "choice": SIDE[::2].repeat(2),
            "trial_type": np.tile(["decision", "outcome"], N // 2),
        },
        {},
        'where={"trial_type": "decision"}',
        {"where": {}},
    ),
    "999": ({"reward": where(SOME, 999, COIN)}, {}, r"missing_reward=\[999\]", {"missing_reward": []}),
    "-1": ({"reward": where(SOME, -1, PAY + 20)}, {}, r"missing_reward=\[-1\]", {"missing_reward": [-1]}),
    "a total of wins": ({"reward": total(COIN)}, {}, "only rises", {"reward_as": "running_total"}),
    "a total with losses": ({"reward": total(PAY - 50)}, {}, "running total", {"reward_as": "payoff"}),
    "a total for each block": (
        {"reward": total(PAY, [PERSON, BLOCK])},
        {},
        "only rises",
        {"reward_as": "payoff"},
    ),
    "a total that restarts unannounced": (
        {"block": BLOCK, "reward": total(PAY, [PERSON, BLOCK])},
        {"reward_as": "running_total"},
        "start again",
        BLOCKED,
    ),
    "steps of two": ({"trial": 2 * TRIAL}, {}, 'gaps="ignore".*gaps="missed"', {"gaps": "missed"}),
    "steps of two or three": ({"trial": total(2 + COIN)}, {}, 'gaps="ignore"', {"gaps": "ignore"}),
    "a gap of no context": (
        {"trial": TRIAL + (TRIAL > 30), "pair": COIN},
        {"context": "pair"},
        "whose context",
        {"gaps": "ignore"},
    ),
    "rows pasted twice": (
        {
            "participant": PERSON % 2,
            "trial": None,
            "choice": np.tile(SIDE[:120], 2),
            "reward": np.tile(COIN[:120], 2),
        },
        {},
        "pasted twice",
        {"trial": []},
    ),
    "practice": (
        {"phase": np.where(TRIAL < 5, "practice", "main")},
        {},
        'where={"phase": "main"}',
        {"where": {}},
    ),
    "a flag for practice": (
        {"is_practice": TRIAL < 5},
        {},
        'where={"is_practice": False}',
        {"where": {"is_practice": False}},
    ),
    "every other row": (
        {"choice": where(TRIAL % 2 == 0, None, SIDE)},
        {},
        'where="choice"',
        {"where": "choice"},
    ),
    "a shared ID, with trials that run on": (
        {"participant": PERSON % 2, "block": BLOCK},
        BLOCKED,
        "two people",
        {"trial": []},
    ),
    "a shared ID, with trials that restart": (
        {"participant": (PERSON + 1) // 2, "block": BLOCK, "trial": WITHIN},
        BLOCKED,
        "two people",
        {"trial": []},
    ),
    "one shared ID, without trials": (
        {"participant": PERSON.clip(2), "block": np.where(TRIAL > 30, "x", "y"), "trial": None},
        BLOCKED,
        "two people",
        {"trial": []},
    ),
}
ORDINARY = {
    "key codes": ({"choice": among(37, 39)}, {}),
    "four key codes": ({"choice": among(68, 70, 74, 75)}, {}),
    "a keypad": ({"choice": among(2, 4, 6, 8)}, {}),
    "the number keys of two hands": ({"choice": among(1, 2, 9, 0)}, {}),
    "a poor arm that one person gives up": (
        {
            "choice": where(np.isin(range(N), [70, 80, 90]), 3, SIDE + 1),
            "reward": PAY - 40 * np.isin(range(N), [70, 80, 90]),
        },
        {},
    ),
    "a rare arm whose payoffs are in the table": (
        {"choice": where(ONE, 3, SIDE + 1), "payoff_1": PAY, "payoff_2": PAY, "payoff_3": PAY},
        {},
    ),
    "conditions that alternate": ({"trial_type": np.tile(["easy", "hard"], N // 2)}, {}),
    "a first arm that never wins": ({"choice": among(1, 2, 3), "reward": COIN * (among(1, 2, 3) > 1)}, {}),
    "a rare deck between others": ({"choice": where(ONE, "B", among("A", "C"))}, {}),
    "contexts that share a counter in each block": (
        {"block": BLOCK, "trial": WITHIN, "pair": COIN},
        BLOCKED | {"context": "pair"},
    ),
    "contexts that share a counter in each session": (
        {"session": BLOCK, "trial": WITHIN, "pair": COIN},
        {"trial": ["session", "trial"], "context": "pair"},
    ),
    "two far keys": ({"choice": among(1, 9)}, {}),
    "plus and minus one": ({"choice": among(-1, 1)}, {}),
    "arms from 0": ({"choice": among(0, 1, 2), "reward": COIN}, {}),
    "go or no response": ({"choice": among("go", "no response")}, {}),
    "a rare loss of 1,250": ({"reward": where(ONE, -1250, among(50, 100))}, {}),
    "a payoff of 99": ({"reward": where(SOME, 99, PAY)}, {}),
    "a safe arm that pays 0": ({"reward": PAY * SIDE}, {}),
    "each person skips an arm": ({"choice": (PERSON + among(0, 1, 2)) % 4}, {}),
    "a poor arm that all try once": ({"choice": where(TRIAL == 3, 3, SIDE + 1)}, {}),
    "a payoff that drifts": ({"reward": np.where(SIDE, total(PAY - 50), total(PAY[::-1] - 50))}, {}),
    "a status for time-outs": (
        {"choice": where(SOME, None, SIDE), "trial_type": np.where(SOME, "missed_trial", "choice")},
        {},
    ),
    "a test without feedback": (
        {"reward": where(TRIAL > 40, None, PAY), "phase": np.where(TRIAL > 40, "test", "learn")},
        {},
    ),
    "a habit with fixed payoffs": ({"trial": None, "choice": TRIAL % 3, "reward": 5 + TRIAL % 3}, {}),
    "a few gaps": ({"trial": total(1 + SOME)}, {}),
    "blocks A, B, A": ({"block": np.where(BLOCK == 2, "B", "A"), "trial": WITHIN, "reward": COIN}, BLOCKED),
    "blocks A, B, A, B": ({"block": (TRIAL - 1) // 5 % 2, "trial": (TRIAL - 1) % 5, "reward": COIN}, BLOCKED),
    "blocks that restart with each session": (
        {"participant": (PERSON + 1) // 2, "session": PERSON % 2, "block": BLOCK, "trial": WITHIN},
        BLOCKED,
    ),
    "who won and who lost": ({"reward": COIN, "loss": 1 - COIN}, {}),
}


@pytest.mark.parametrize(("columns", "options", "message", "statement"), DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubt_is_refused_until_a_meaning_is_stated(columns, options, message, statement):
    frame = study(**columns)
    with pytest.raises(DataError, match=message):
        read(frame, **options)
    assert set(read(frame, **options | statement).participants) == set(frame["participant"])


@pytest.mark.parametrize(("columns", "options"), ORDINARY.values(), ids=ORDINARY)
def test_ordinary_data_are_read_as_they_are(columns, options):
    frame = study(**columns)
    data = read(frame, **options)
    assert set(data.arms) == set(frame["choice"].dropna())
    np.testing.assert_array_equal(data.to_frame()["reward"], frame["reward"].astype(float))


def rewards(frame, **options):
    return read(frame, **options).to_frame()["reward"]


@pytest.mark.parametrize(("pay", "start"), [(PAY, 50), (PAY, 100), (COIN, 1), (COIN, 2), (PAY - 50, 100)])
def test_a_starting_sum_is_never_taken_for_a_payoff(pay, start):
    pay = np.where(TRIAL == 1, pay[:: N // 4].repeat(TRIALS) if pay is PAY else PERSON % 2, pay)
    found = rewards(study(reward=start + total(pay)), reward_as="running_total")
    np.testing.assert_array_equal(found, np.where(TRIAL == 1, np.nan, pay))
    np.testing.assert_array_equal(rewards(study(reward=total(pay)), reward_as="running_total"), pay)


@pytest.mark.parametrize("row", range(3, N, N // 8))
def test_one_stray_reward_does_not_make_a_running_total(row):
    pay = np.where(np.arange(N) == row, 999_999, PAY)
    np.testing.assert_array_equal(rewards(study(reward=pay), missing_reward=[]), pay)


def test_a_total_tells_nothing_across_a_deleted_row_or_before_the_choice():
    found = rewards(study(reward=total(PAY)).drop(index=4), reward_as="running_total")
    np.testing.assert_array_equal(found[:6], [*PAY[:4], np.nan, PAY[6]])
    with pytest.raises(DataError, match="total before each choice"):
        read(study(reward=total(PAY) - PAY), reward_as="running_total")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_loss_is_subtracted_with_or_without_its_minus_sign(sign):
    frame = study(reward=None, gain=PAY, loss=sign * 250 * COIN)
    with pytest.raises(DataError) as caught:
        read(frame)
    np.testing.assert_array_equal(rewards(frame, **caught.value.proposal), PAY - 250 * COIN)


@pytest.mark.parametrize(
    ("arms", "names"),
    [
        (["left", "right"], ["payleft", "payright"]),
        (["left", "right"], ["LEFTPAY", "RIGHTPAY"]),
        (["a", "b"], ["mua", "mub"]),
        (["middle", "upper"], ["pay_mid", "pay_up"]),
    ],
)
def test_names_are_matched_when_run_together_or_cut_short(arms, names):
    frame = study(choice=np.array(arms)[SIDE], **{names[0]: PAY, names[1]: PAY + 100})
    np.testing.assert_array_equal(rewards(frame, reward=names[::-1]), PAY + 100 * SIDE)


def test_a_simulated_file_keeps_the_arms_that_nobody_chose():
    payoffs = {f"payoff_{arm}": PAY for arm in (1, 2, 3, 4)}
    assert read(study(choice=among(1, 3), **payoffs)).arms == [1, 2, 3, 4]


def test_a_code_is_no_payoff_of_the_schedule():
    data = read(study(a=where(SOME, -999, PAY), b=PAY), schedule=["a", "b"], missing_reward=[-999])
    assert data.schedule.min() > 0


def test_the_advice_allows_that_a_code_for_missing_is_an_arm():
    frame = study(choice=among(0, 1, 2), a=PAY, b=PAY, c=PAY)
    with pytest.raises(DataError, match="If 0 is an arm, take it out"):
        read(frame, reward=["a", "b", "c"], missing=[0])


def test_the_proposed_rows_keep_time_outs_when_other_screens_have_time_limits_too():
    choices = study(Screen="Choice", Zone_Type=np.where(SOME, "timelimit_screen", "response_keyboard"))
    choices = choices.assign(choice=where(SOME, None, SIDE)).rename(columns={"choice": "Response"})
    feedback = choices.assign(Screen="Feedback", Zone_Type="timelimit_screen", Response=None)
    frame = pd.concat([choices, feedback]).sort_index(kind="stable")
    with pytest.raises(DataError) as caught:
        read(frame)
    assert read(frame, **caught.value.proposal).to_frame()["choice"].isna().tolist() == SOME.tolist()


def test_one_choice_without_feedback_in_a_small_table_is_an_arm():
    frame = pd.DataFrame({"participant": 1, "choice": [1, 2, 3, 1], "reward": [1, 2, None, 4]})
    assert read(frame).arms == [1, 2, 3]
