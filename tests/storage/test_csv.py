import csv

import pandas as pd
import pytest

from kfjax.data.reading.read import read
from kfjax.storage.csv import write_csv

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "'=1+1"]


def cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", [*FORMULAS, "\t=1+1"])
def test_formulas_are_text_in_cells_labels_and_names(tmp_path, text):
    frame = pd.DataFrame({text: [text], "level": pd.Categorical([text])}, pd.Index([text], name=text))
    before = frame.copy(deep=True)
    write_csv(frame, tmp_path / "out.csv", index=True)
    safe = f"'{text}"
    assert cells(tmp_path / "out.csv") == [[safe, safe, "level"], [safe] * 3]
    pd.testing.assert_frame_equal(frame, before)


def test_a_carriage_return_cannot_start_a_new_row(tmp_path):
    write_csv(pd.DataFrame({"note": ["a\r=1+1"]}), tmp_path / "out.csv", index=False)
    assert cells(tmp_path / "out.csv") == [["note"], ["a\n=1+1"]]


def test_numbers_and_ordinary_text_are_unchanged(capsys):
    frame = pd.DataFrame({"x": [-1 / 3, None], "label": ["-5", "O'Neil"], "n": [-1, 2]})
    write_csv(frame, None, index=False)
    assert capsys.readouterr().out == "x,label,n\n-0.3333333333333333,-5,-1\n,O'Neil,2\n"


def test_read_gives_back_what_was_written(tmp_path):
    labels = [*FORMULAS, "<script>", "'t Hart", "007"]
    frame = pd.DataFrame({"participant": labels, "choice": ["+", "-"] * 4, "reward": -1 / 3, "=$x": "@a"})
    data = read(frame)
    write_csv(data.to_frame(), tmp_path / "out.csv", index=False)
    again = read(tmp_path / "out.csv")
    assert (again.participants, again.arms) == (labels, ["+", "-"])
    pd.testing.assert_frame_equal(again.to_frame(), data.to_frame())
