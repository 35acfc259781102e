import contextlib
import io

import pytest

from kfjax.utils.text import summary


@pytest.mark.parametrize(
    ("encoding", "shown"),
    [
        ("utf-8", "α − χ² of Zoë 王"),
        ("cp1252", r"alpha - chi² of Zoë \u738b"),
        ("gbk", "α - χ^2 of Zo\\xeb 王"),
    ],
)
def test_a_summary_prints_in_any_encoding(encoding, shown):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    with contextlib.redirect_stdout(stream):
        print(summary("α − χ² of Zoë 王"), end="", flush=True)
    assert stream.buffer.getvalue().decode(encoding) == shown
