"""Folders as PsychoPy, jsPsych, Gorilla, E-Prime and BIDS write them, read by the manual's commands."""

import csv
import io
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kfjax as kf
from kfjax.cli import inputs
from kfjax.cli.main import main
from kfjax.cli.parser import build_parser
from kfjax.data.reading.files import input_files

MANUAL = (Path(__file__).parents[3] / "docs/data.md").read_text(encoding="utf-8").replace("\\\n", "")
# Each trial's side and payoff. The third is a time-out.
PLAYED = {
    "01": [(0, 61), (1, 42), (None, None), (0, 58), (0, 66), (1, 45)],
    "02": [(1, 30), (0, 55), (None, None), (0, 51), (1, 38), (0, 64)],
}


def write(path, rows, *, encoding="utf-8", above="", below="", **dialect):
    """Rows of different keys, under one header, as these programs gather them."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list({name: None for row in rows for name in row}), **dialect)
    writer.writeheader()
    writer.writerows(rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((above + text.getvalue() + below).encode(encoding))


def psychopy(folder):
    for person, trials in PLAYED.items():
        rows = [{"welcome_key.keys": "space", "welcome.started": 0.01}]
        rows += [{"practice.thisN": 0, "key_resp.keys": "left", "reward": 5}]
        for n, (side, pay) in enumerate(trials):
            key = {0: "left", 1: "right", None: "None"}[side]
            rows.append({"trials.thisRepN": 0, "trials.thisN": n, "key_resp.keys": key, "reward": pay})
            rows += [{"pause_key.keys": "['space', 'return']"}] if n == 3 else []
        every = {"participant": person, "date": "2025-03-04_10h15.02.113", "expName": "slots", "": ""}
        stem = folder / f"{person}_slots_2025-03-04_10h15.02.113"
        write(Path(f"{stem}.csv"), [row | every for row in [*rows, {"bye.started": 9}]], encoding="utf-8-sig")
        Path(f"{stem}.log").write_text("0.01 \tEXP \tCreated window\n")
        Path(f"{stem}.psydat").write_bytes(b"\x80\x04\0")
    write(folder / "04_slots_practised.csv", [row | {"participant": "04"} for row in rows[:2]])
    write(folder / "03_slots_aborted.csv", [{"welcome.started": 0.01, "participant": "03", "": ""}])


def jspsych(folder):
    for person, trials in PLAYED.items():
        page = '<p style="color: red">Win points,\nas many as you can!</p>' + "x" * 140_000
        rows = [{"task": "instructions", "stimulus": page, "response": " "}]
        for side, pay in trials:
            key = {0: "f", 1: "j", None: "null"}[side]
            rows.append({"task": "fixation", "stimulus": "+", "response": "null", "rt": "null"})
            rows.append({"task": "choice", "stimulus": "<img src='a.png'>", "response": key, "rt": 512})
            rows.append({"task": "feedback", "response": "null", "reward": pay})
        rows.append({"task": "survey", "response": '{"age":"31","notes":"fun, thanks"}'})
        every = {"trial_type": "html-keyboard-response", "subject_id": person}
        rows = [row | every | {"trial_index": n} for n, row in enumerate(rows)]
        if person == "01":
            write(folder / "01.csv", rows, quoting=csv.QUOTE_ALL)
        (folder / f"{person}.json").write_text(json.dumps(rows).replace('"null"', "null"))


def gorilla(folder):
    rows = []
    for person, trials in PLAYED.items():
        own = [{"Trial Number": "BEGIN TASK"}]
        own += [{"Trial Number": 1, "Zone Type": "continue_button", "display": "instructions"}]
        for n, (side, pay) in enumerate(trials, 1):
            zone = "timelimit_screen" if side is None else "response_button_image"
            image = {0: "blue.png", 1: "red.png", None: ""}[side]
            own.append({"Trial Number": n, "Zone Type": "fixation", "display": "task"})
            own.append(
                {"Trial Number": n, "Zone Type": zone, "display": "task", "Response": image, "points": pay}
            )
        own.append({"Trial Number": "END TASK"})
        rows += [
            {"Event Index": n, "Participant Private ID": f"81{person}"} | row for n, row in enumerate(own)
        ]
    write(folder / "data_exp_1234-v2_task-ab1c.csv", rows, below="END OF FILE\r\n")


def eprime(folder):
    for person, trials in PLAYED.items():
        rows = [{"Procedure[Block]": "PracProc", "Trial": 1, "Pick.RESP": 1, "Points": 5}]
        for n, (side, pay) in enumerate(trials, 1):
            cells = {"Pick.RESP": "" if side is None else side + 1, "Points": pay or "NULL"}
            rows.append({"Procedure[Block]": "TaskProc", "Trial": n} | cells)
        rows = [{"ExperimentName": "Slots", "Subject": int(person), "Session": 1} | row for row in rows]
        title = f"C:\\Études\\Slots-{person}-1.edat3\r\n"
        write(folder / f"Slots-{person}-1.txt", rows, encoding="utf-16", above=title, delimiter="\t")
        log = "*** Header Start ***\r\nVersionPersist: 1\r\nSubject: 1\r\n\t\tPick.RESP: 1\r\n"
        (folder / f"Slots-{person}-1-raw.txt").write_bytes(log.encode("utf-16"))


def bids(folder, sessions=("pre", "post")):
    for person, trials in PLAYED.items():
        for session, run, own in (0, 2, trials[:2]), (0, 10, trials[2:4]), (1, 1, trials[4:]):
            rows = []
            for n, (side, pay) in enumerate(own, 1):
                cells = {"choice": {0: "L", 1: "R", None: "n/a"}[side], "reward": pay or "n/a"}
                rows.append({"onset": 4.0 * n, "trial_type": "decision", "trial": n} | cells)
                rows.append({"onset": 4.0 * n + 2, "trial_type": "fixation"})
            func = Path(f"sub-{person}/ses-{sessions[session]}/func")
            name = f"sub-{person}_ses-{sessions[session]}_task-slots_run-{run:02}"
            for root in folder, folder / "derivatives":
                write(root / func / f"{name}_events.tsv", rows, delimiter="\t", restval="n/a")
            (folder / func / f"{name}_bold.json").write_text("{}")
        write(folder / func / f"sub-{person}_task-faces_events.tsv", [{"onset": 1}], delimiter="\t")
        write(folder / f"sub-{person}/sub-{person}_scans.tsv", [{"filename": name}], delimiter="\t")
    people = [
        {"participant_id": "sub-02", "group": "patient"},
        {"participant_id": "sub-01", "group": "control"},
    ]
    write(folder / "participants.tsv", people, delimiter="\t")


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_by(command):
    return inputs.read_data(build_parser().parse_args(shlex.split(command)[1:]))


def assert_as_played(data):
    played = np.array(list(PLAYED.values()), dtype=float)
    assert_array_equal(data.trials().choice, np.nan_to_num(played[..., 0], nan=-1))
    assert_array_equal(data.trials().reward, np.nan_to_num(played[..., 1]))
    assert data.trials().first.sum() == len(PLAYED)


@pytest.mark.parametrize("program", [psychopy, jspsych, gorilla, eprime, bids])
def test_the_manuals_command_reads_the_programs_folder(program):
    program(Path(program.__name__))
    (command,) = re.findall(rf"^kfjax fit {program.__name__}/ .*", MANUAL, re.MULTILINE)
    assert_as_played(read_by(command))


@pytest.mark.parametrize("program", [psychopy, jspsych, eprime])
def test_the_error_proposes_a_command_that_reads_the_folder(program, capsys):
    program(Path("my logs"))
    assert main(["fit", "my logs", "--model", "kf-ucb"]) == 2
    assert_as_played(read_by(capsys.readouterr().err.splitlines()[-1]))
    with pytest.raises(kf.DataError) as caught:
        kf.read("my logs")
    assert_as_played(eval(str(caught.value).splitlines()[-1]))


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (psychopy, "--choice key_resp.keys"),
        (jspsych, "--choice response"),
        (gorilla, "--participant 'Participant Private ID' --choice Response --reward points"),
    ],
)
def test_other_rows_are_refused_with_the_option_that_leaves_them_out(program, options, capsys):
    program(Path("logs"))
    command = f"kfjax fit logs --model kf-ucb {options}"
    assert main(shlex.split(command)[1:]) == 2
    where = re.search("`(--where .*?)`", capsys.readouterr().err)[1]
    assert_as_played(read_by(f"{command} {where}"))


def test_a_bids_data_set():
    bids(Path("study"))
    with pytest.raises(kf.DataError, match=r"tasks 'faces' and 'slots'.*`where="):
        kf.read("study")
    with pytest.raises(kf.DataError, match=r'add `where={"trial_type": "decision"}`'):
        kf.read("study", where={"task": "slots"})
    data = kf.read("study", where={"task": "slots", "trial_type": "decision"}, block=["session", "run"])
    first = data.to_frame().groupby("participant").first()
    assert first[["session", "run", "group"]].to_numpy().tolist() == [
        ["pre", 2, "control"],
        ["pre", 2, "patient"],
    ]
    assert data.trials().first.sum() == 6
    assert Path("study/participants.tsv") in input_files("study")


def test_bids_sessions_whose_names_show_no_order():
    bids(Path("study"), sessions=("placebo", "drug"))
    where = {"task": "slots", "trial_type": "decision"}
    with pytest.raises(kf.DataError, match="which session came first"):
        kf.read("study", where=where)
    assert kf.read("study", where=where, block="session").trials().first.sum() == 4


def test_every_keyword_has_an_option():
    keywords = kf.read.__kwdefaults__
    assert keywords.items() <= vars(build_parser().parse_args(["fit", "a.csv", "--model", "random"])).items()
