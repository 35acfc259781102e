"""Files as people save them."""

import subprocess
import sys

import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from kfjax.data.reading import files
from kfjax.data.reading.read import read
from kfjax.errors import DataError

HEADER = "participant,trial,choice,reward,rt\n"
CLEAN = HEADER + "007,1,2,1.5,310\n007,2,,,\n007,3,1,-20.25,295.5\n7,1,1,3,404\n"
ROWS = [
    HEADER.strip().split(","),
    ["007", 1, 2, 1.5, 310],
    ["007", 2, None, None, None],
    ["007", 3, 1, -20.25, 295.5],
    [7, 1, 1, 3, 404],
]


def save(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def assert_clean(data):
    assert (data.participants, data.arms) == (["007", "7"], [1, 2])
    assert_array_equal(data.trials().choice, [[1, -1, 0], [0, -1, -1]])
    assert_array_equal(data.trials().reward, [[1.5, 0, -20.25], [3, 0, 0]])
    assert sorted(data.to_frame().rename(columns=str.lower)["rt"].dropna()) == [295.5, 310, 404]


VARIANTS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("1.5", '"1,5"').replace("-20.25", '"-20,25"'),
    "byte-order mark": "\ufeff" + CLEAN,
    "joined files with marks": "\ufeff" + CLEAN.replace("\n7,", f"\n\ufeff{HEADER}7,"),
    "2.0 among other labels": CLEAN + "7.0,2,,,\n",
    "cp1252": ("Durée de l'étude\n" + CLEAN).encode("cp1252"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned": "\n".join(
        "".join(f"{cell or 'NA':>13}" for cell in line.split(",")) for line in CLEAN.split()
    ),
    "R's row names": '"'
    + HEADER.replace(",", '" "').replace("\n", '"\n')
    + "".join(
        f'"{n}" {line.replace(",,,", ",NA,NA,NA").replace(",", " ")}\n'
        for n, line in enumerate(CLEAN.split()[1:])
    ),
    "E-Prime's blanks": CLEAN.replace(",,,", ",NULL,.,"),
    "currency": CLEAN.replace("1.5", "£1.50").replace("-20.25", "(£20.25)"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Study 2, exported by the lab's own script\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "commas after trials only": HEADER + CLEAN.removeprefix(HEADER).replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "quotes": "\n".join('"' + line.replace(",", '","') + '"' for line in CLEAN.splitlines()),
    "NA": CLEAN.replace(",,,", ",NA,NaN,n/a"),
    "2.0": CLEAN.replace("007,1,2,", "007,1.0,2.0,"),
    "typographic minus": CLEAN.replace("-", "−"),
    "shuffled": HEADER + "".join(CLEAN.splitlines(keepends=True)[line] for line in (3, 4, 1, 2)),
    "joined files": CLEAN.replace("\n7,", f"\n{HEADER}7,"),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variants_read_as_the_clean_file(tmp_path, text):
    assert_clean(read(save(tmp_path / "study [2].dat", text)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (HEADER, "empty"),
        ("notes\nnothing here\n", "no participant or choice or reward column"),
        ("Title\n" + CLEAN.replace("-20.25", "lots"), "'lots' on line 5 of .*study.csv"),
        (CLEAN.replace("310", '"two\nlines"').replace(",3,404", ",x,404"), "'x' on line 6"),
        (CLEAN.replace("-20.25", "-20,25"), "Line 4 .* has 6 cells.*decimal comma"),
        (CLEAN.replace(",,,", ",2,1,1").replace(",3,404", ""), "Line 5 .* has 3 cells"),
        (CLEAN.replace("310", '"310'), "Line 2 .*quotation mark"),
        (CLEAN.replace("1.5", '"1,500"'), "'1,500' on line 2.*thousands or decimals"),
        (CLEAN.replace("1.5", "1.500").replace("-20.25", "652"), "'1.500' on line 2.*thousands or decimals"),
        (CLEAN.replace("\n7,", "\n#REF!,"), "'#REF!' on line 5.*spreadsheet's error"),
        (CLEAN.replace("\n7,", "\nNA,"), "holds 'NA' on line 5"),
        (CLEAN.replace("participant", "id"), "no participant column.*id, trial.*give it in a list"),
        (CLEAN.removeprefix(HEADER) + HEADER + "8,1,1,1,1\n", "Row 1 .* looks like a trial"),
        (CLEAN + "Total,7,4,-15.75,1009.5\n", "'Total' on line 6.*summary"),
        (CLEAN.encode() + b"\x81\x8d", "not text in UTF-8, UTF-16 or Windows-1252.*`encoding"),
        (CLEAN.replace("1.5", "1.250").replace("-20.25", "50"), "'1.250' on line 2.*thousands or decimals"),
        (CLEAN.replace("1.5", "1\0.5"), "NUL"),
    ],
)
def test_refusals(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(save(tmp_path / "study.csv", text))


@pytest.mark.parametrize("name", ["study.csv", "study.xlsx", "*.csv", ""])
def test_nothing_to_read(tmp_path, name):
    with pytest.raises(DataError, match="Check the path"):
        read(tmp_path / name)


@pytest.mark.parametrize(("name", "encoding"), [("Иван", "utf-8"), ("ÉÈ", "cp1252"), ("太郎", "shift_jis")])
def test_names_are_decoded_as_written(tmp_path, name, encoding):
    path = save(tmp_path / "a.csv", (HEADER + f"{name},1,1,1,1\n{name},2,2,1,1\n").encode(encoding))
    assert read(path, encoding=encoding if encoding == "shift_jis" else None).participants == [name]
    with pytest.raises(DataError, match=r"as klingon.*`encoding`"):
        read(path, encoding="klingon")


@pytest.mark.parametrize("rewards", [("1,250.50", "2,000"), ("1.250,50", "2.000"), ("1'250.5", "2'000")])
def test_thousands_are_read_where_the_column_shows_their_mark(tmp_path, rewards):
    text = "participant;choice;reward\n1;1;{}\n1;2;{}\n".format(*rewards)
    assert read(save(tmp_path / "a.csv", text)).to_frame()["reward"].tolist() == [1250.5, 2000]


def test_the_limit_on_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 10)
    with pytest.raises(DataError, match=r"over the limit.*Parquet"):
        read(save(tmp_path / "study.csv", CLEAN))


def test_other_columns_get_the_type_that_suits_them(tmp_path):
    text = (
        "participant,choice,reward,n,code,ok,long,name\n"
        "1,1,1,5,01,TRUE,9007199254740993,Zoe\u0308\n1,2,1,6,02,FALSE,1, Zo\u00eb\n"
    )
    frame = read(save(tmp_path / "study.csv", text)).to_frame()
    assert frame.iloc[0].tolist() == [1, 1, 1, 1.0, 5, "01", True, 9007199254740993, "Zo\u00eb"]
    assert frame["name"].nunique() == 1


def test_whole_numbers_in_exponent_notation_are_plain_labels(tmp_path):
    rows = [",".join(f"{value:.18e}" for value in row) for row in ([1, 1, 2, 0.5, 9], [12, 1, 1, 3, 9])]
    data = read(save(tmp_path / "savetxt.csv", HEADER + "\n".join(rows)))
    assert (data.participants, data.arms) == ([1, 12], [1, 2])


@pytest.mark.parametrize(
    "rewards", [("1.500", "2.250"), ("1.500", "3"), ("1.2340", "652"), ("1.500", "1200")]
)
def test_three_decimals_are_read_where_nothing_suggests_thousands(tmp_path, rewards):
    data = read(save(tmp_path / "study.csv", HEADER + "1,1,1,{},9\n1,2,2,{},9".format(*rewards)))
    assert data.to_frame()["reward"].tolist() == list(map(float, rewards))


def test_a_workbook_with_notes_and_a_title(tmp_path):
    assert_clean(read(save_workbook(tmp_path / "a.XLSX", notes=[["Read me"]], data=[["Study"], [], *ROWS])))


@pytest.mark.parametrize(
    ("sheets", "message"),
    [
        ({}, "empty"),
        ({"raw": ROWS, "clean": ROWS}, "sheets 'raw' and 'clean'"),
        ({"data": [[], *ROWS, [7, 2, 1, "#DIV/0!"]]}, "'#ERROR!' on row 7 of .*a.xlsx"),
    ],
)
def test_workbook_refusals(tmp_path, sheets, message):
    with pytest.raises(DataError, match=message):
        read(save_workbook(tmp_path / "a.xlsx", **sheets))


def test_text_saved_under_a_workbooks_name(tmp_path):
    with pytest.raises(DataError, match="not an Excel workbook"):
        read(save(tmp_path / "a.xlsx", CLEAN))


def test_parquet(tmp_path):
    pytest.importorskip("pyarrow")
    frame = pd.DataFrame(ROWS[1:], columns=ROWS[0]).astype({"participant": str})
    frame.set_index("participant").to_parquet(tmp_path / "a.parquet")
    assert_clean(read(tmp_path / "a.parquet"))
    with pytest.raises(DataError, match=r"holds 2 on row 1 of .*a\.parquet"):
        read(tmp_path / "a.parquet", arms=[1, 3])
    with pytest.raises(DataError, match="one kind"):
        read([tmp_path / "a.parquet", save(tmp_path / "b.csv", CLEAN)])
    with pytest.raises(DataError, match="not a Parquet file"):
        read(save(tmp_path / "b.parquet", CLEAN))


def test_parquet_without_pyarrow(tmp_path, monkeypatch):
    for engine in "pyarrow", "fastparquet":
        monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(DataError, match="pip install pyarrow"):
        read(save(tmp_path / "a.parquet", "PAR1"))


@pytest.fixture
def folder(tmp_path):
    save(tmp_path / "s10.csv", "Reward;Choice;note\n2,5;1;late\n")
    save(tmp_path / "s2.csv", "choice,reward\n2,1.5\n2,4\n")
    save_workbook(tmp_path / "s3.xlsx", data=[["choice", "reward"], [1, 7]])
    for litter in "._s2.csv", "~$s3.xlsx", "plot.png":
        save(tmp_path / litter, b"\xff")
    return tmp_path


@pytest.mark.parametrize("form", ["folder", "pattern", "list"])
def test_files_names_label_participants(folder, form):
    paths = [folder / name for name in ("s2.csv", "s3.xlsx", "s10.csv")]
    data = read({"folder": folder, "pattern": str(folder / "s*"), "list": paths}[form])
    assert data.participants == ["s2", "s3", "s10"]
    assert_array_equal(data.trials().reward, [[1.5, 4], [7, 0], [2.5, 0]])
    assert data.to_frame()["note"].notna().tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s4.csv", "choice,reward\n1,2\n1,x\n", "'x' on line 3 of .*s4.csv"),
        ("s4.csv", "choice,pay\n1,2\n", "s4.csv has no column 'reward'"),
        ("s4.csv", "choice,reward\n", "s4.csv is empty"),
        ("s3.csv", "choice,reward\n1,2\n", "More than one file is called 's3'"),
    ],
)
def test_a_bad_file_among_many_is_named(folder, name, text, message):
    save(folder / name, text)
    with pytest.raises(DataError, match=message):
        read(folder)


def test_files_of_one_name_are_labelled_by_folder(tmp_path):
    for person in "ab":
        save(tmp_path / person / "log.csv", "choice,reward\n1,1\n2,1\n")
    assert read(tmp_path / "**" / "log.csv").participants == ["a/log", "b/log"]


def test_the_summary_names_what_was_not_read(folder):
    save(folder / "README.txt", "The choice and the reward are logged, one file each.\nAsk Ann, Bo or Cy.\n")
    save(folder / "ages.csv", "name,age,sex,hand\ns2,30,f,r\n")
    save(folder / "aborted.csv", "")
    save(folder / "pilot" / "s1.csv", CLEAN)
    data = read(folder)
    assert data.participants == ["s2", "s3", "s10"]
    assert "Read from 3 files" in repr(data)
    assert all(name in repr(data) for name in ("README.txt", "ages.csv", "aborted.csv", "pilot", "plot.png"))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("s4.csv", "key,pay\n1,2\n", "s4.csv has no column"),
        ("latents.csv", CLEAN, "latents.csv has a column 'participant', which most others lack"),
        ("s2 (1).csv", "choice,reward\n2,1.5\n2,4\n", "'s2 \\(1\\)' is a copy of 's2'"),
        ("s4.xls", b"\xd0\xcf\0", "s4.xls. Save it as .xlsx"),
    ],
)
def test_a_file_that_may_hold_trials_is_never_skipped_or_merged(folder, name, text, message):
    save(folder / name, text)
    with pytest.raises(DataError, match=message):
        read(folder)


def test_a_participant_who_starts_again_in_a_second_file(tmp_path):
    for name, pay in ("a_post", 3), ("a_pre", 1):
        save(tmp_path / f"{name}.csv", f"participant,choice,reward\n001,1,{pay}\n001,2,0\n")
    with pytest.raises(DataError, match=r'\["participant", "file"\].*`block=\["file"\]`.*`trial=\[\]`'):
        read(tmp_path)
    assert len(read(tmp_path, participant=["participant", "file"]).participants) == 2
    assert_array_equal(read(tmp_path, trial=[]).trials().reward, [[1, 0, 3, 0]])


def test_runs_in_files_names_are_not_taken_for_people(tmp_path):
    for name in "s1_run1", "s1_run2", "s2_run1":
        save(tmp_path / f"{name}.csv", "trial,choice,reward\n1,1,5\n2,2,0\n")
    with pytest.raises(DataError, match=r'"file_person".*"file"'):
        read(tmp_path)
    assert read(tmp_path, participant="file_person", trial=["file", "trial"]).participants == ["s1", "s2"]
    assert len(read(tmp_path, participant="file").participants) == 3
    assert read([save(tmp_path / "sub-1.csv", "choice,reward\n1,1\n2,1\n")]).participants == ["sub-1"]
    assert read(tmp_path / "s1_run1.csv", participant="file").participants == ["s1_run1"]


def test_a_participant_column_wins_and_files_can_be_blocks(tmp_path):
    for day in 1, 2:
        save(tmp_path / f"day{day}.csv", f"subjID,trial,choice,reward\n5,1,1,{day}\n5,2,2,0\n")
    data = read(tmp_path, block="file")
    assert data.participants == [5]
    assert_array_equal(data.trials().reward, [[1, 0, 2, 0]])
    assert_array_equal(data.trials().first, [[1, 0, 1, 0]])


def test_reading_text_imports_no_heavy_library(tmp_path):
    code = (
        "import sys; from kfjax.data.reading.read import read; read(sys.argv[1]);"
        "assert not {'scipy', 'matplotlib', 'openpyxl', 'polars'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, save(tmp_path / "a.csv", CLEAN)], check=True)


def test_a_cell_that_is_called_like_a_column_does_not_make_a_header(tmp_path):
    rows = "".join(f"{n},111,Choice,{'fj'[n % 2]},{n % 3}\n" for n in range(1, 7))
    with pytest.raises(DataError, match='choice="Response"'):
        read(save(tmp_path / "a.csv", "Event,Subject,Screen,Response,points\n" + rows))


def test_columns_may_be_called_by_numbers(tmp_path):
    path = save(tmp_path / "a.csv", "participant,choice,2,1\na,1,5.5,6\na,2,7.5,8\n")
    assert read(path, reward=["2", "1"]).to_frame()["reward"].tolist() == [6, 7.5]


def test_psychopys_summary_of_a_loop_is_passed_over(tmp_path):
    save(tmp_path / "s1.csv", CLEAN)
    save(
        tmp_path / "s1trials.csv", "kind,n,key.keys_raw\na,1,'left'\n\nextraInfo\nparticipant,01\ndate,2024\n"
    )
    assert read(tmp_path).participants == ["007", "7"]


def test_the_people_of_one_gorilla_file_are_not_merged(tmp_path):
    rows = "".join(f"BLINDED,{111 * (1 + n // 4)},{n % 2},{n % 3}\n" for n in range(8))
    save(tmp_path / "task.csv", "Participant Public ID,Participant Private ID,choice,reward\n" + rows)
    with pytest.raises(DataError, match='participant="Participant Private ID"'):
        read(tmp_path)


@pytest.mark.parametrize("names", [("s1_pre", "s1_post"), ("s1", "s1_practice"), ("s1", "s1_backup")])
def test_a_second_file_of_one_person_is_not_a_second_person(tmp_path, names):
    for name in names:
        save(tmp_path / f"{name}.csv", "choice,reward\n1,5\n2,0\n")
    with pytest.raises(DataError, match=names[1]):
        read(tmp_path)
    assert len(read(tmp_path, participant="file").participants) == 2


def test_the_proposal_keeps_the_task_and_passes_over_the_right_answer(tmp_path):
    header = "trial_type\tblock\ttrial\toptimal_choice\tkey.keys\treward\n"
    rows = [f"pick\t{n // 2}\t{n % 2}\t{'jf'[n % 2]}\t{'fj'[n % 2]}\t{n % 3}\n" for n in range(4)]
    for task in "ab":
        text = header + "fixation\tn/a\tn/a\tn/a\tn/a\tn/a\n".join(["", *rows])
        save(tmp_path / f"sub-01/sub-01_task-{task}_events.tsv", text)
    with pytest.raises(DataError) as caught:
        read(tmp_path, where={"task": "a"})
    data = eval(str(caught.value).splitlines()[-1].replace("kf.read", "read"))
    assert_array_equal(data.trials().choice, [[0, 1, 0, 1]])
    assert_array_equal(data.trials().first, [[1, 0, 1, 0]])
