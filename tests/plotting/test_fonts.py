"""Labels in letters that Matplotlib's font lacks. It warns of every box that it draws, which fails a test."""

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager

from kfjax.plotting import fonts, style

ONE, TWO = "\U000f4a01", "\U000f4a02"  # for private use, so in no real font


@pytest.fixture
def newly_installed(tmp_path, monkeypatch):
    """A font whose only letter is a filled square, and which Matplotlib has not listed."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 800), (800, 800), (800, 0):
        pen.lineTo(corner)
    pen.closePath()
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({ord(ONE): "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (900, 0), "square": (900, 0)})
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Square", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "square.ttf")
    monkeypatch.setattr(font_manager.fontManager, "ttflist", list(font_manager.fontManager.ttflist))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [str(tmp_path / "square.ttf")])
    fonts._installed.cache_clear()
    yield
    fonts._installed.cache_clear()


def drawn(label):
    figure, (axes,) = style.panels()
    axes.set_yticks([0, 1], [label, "b"])
    axes.set_title(f"Participant {label}")
    figure.canvas.draw()
    return figure, axes


def test_a_letter_comes_from_the_installed_font_that_has_it(newly_installed):
    figure, axes = drawn(ONE)
    assert (axes.get_title(), axes.get_yticklabels()[0].get_text()) == (f"Participant {ONE}", ONE)
    assert axes.title.get_fontfamily() == ["sans-serif", "Square"]
    assert not figure.get_supxlabel()


def test_letters_that_no_font_has_stay_distinct_and_the_figure_says_why():
    (figure, axes), (other, _) = drawn(ONE), drawn(TWO)
    assert axes.get_yticklabels()[0].get_text() == r"\U000f4a01"
    assert "No installed font" in figure.get_supxlabel()
    assert not np.array_equal(figure.canvas.buffer_rgba(), other.canvas.buffer_rgba())
