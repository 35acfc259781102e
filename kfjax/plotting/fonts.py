"""Figures that can show labels in any script, such as Chinese, whatever Matplotlib's own font covers."""

import contextlib
import functools
from typing import Any

from matplotlib import font_manager, ft2font, ticker
from matplotlib.figure import Figure
from matplotlib.text import Text

_NOTE = "No installed font has the letters shown as \\u codes.\nInstall one, such as Noto Sans CJK."
_CODES_PER_LINE = 4


class AnyScriptFigure(Figure):
    """Takes the letters that a label's font lacks from another installed font.

    A letter that no font has is shown by its Unicode number, with a note: boxes would make labels look alike.
    """

    def draw(self, renderer: Any) -> None:
        for axis in (each for axes in self.axes for each in (axes.xaxis, axes.yaxis)):
            labels = axis.get_majorticklabels()
            if any([self._mend(label) for label in labels]):  # noqa: C419  (every label must be mended)
                axis.set_major_locator(ticker.FixedLocator(list(axis.get_majorticklocs())))
                axis.set_major_formatter(ticker.FixedFormatter([label.get_text() for label in labels]))
        for text in self.findobj(Text):
            self._mend(text)
        super().draw(renderer)

    def _mend(self, text: Text) -> bool:
        """Give `text` the fonts that it needs, and say whether some letters had to be replaced by codes."""
        lacking = {ord(letter) for letter in text.get_text() if not letter.isascii()}
        for family in text.get_fontfamily() if lacking else ():
            lacking -= _letters(font_manager.findfont(font_manager.FontProperties(family=[family])))
        while lacking and (family := _best_family(lacking)):
            text.set_fontfamily([*text.get_fontfamily(), family])
            lacking -= _installed()[family]
        if lacking:
            text.set_text(_with_codes(text.get_text(), lacking))
            self.supxlabel(_NOTE, fontsize=7, color="0.4")
        return bool(lacking)


def _best_family(letters: set[int]) -> str:
    """The installed family that has the most of `letters`, sans-serif if possible; "" if none has any."""
    families = _installed()
    best = max(families, key=lambda name: (len(letters & families[name]), "Sans" in name or "Hei" in name))
    return best if letters & families[best] else ""


@functools.cache
def _installed() -> dict[str, frozenset[int]]:
    """The letters of each family's regular face."""
    manager = font_manager.fontManager
    # Matplotlib lists the fonts once, and never sees one that is installed afterwards.
    for path in sorted(set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}):
        with contextlib.suppress(OSError, RuntimeError):  # damaged, or only bitmaps
            manager.addfont(path)
    fonts = sorted(manager.ttflist, key=lambda font: (font.style != "normal", font.weight != 400, font.name))
    files = {font.name: font.fname for font in reversed(fonts)}
    # A "last resort" font has a box for every letter.
    return {
        name: _letters(files[name]) for name in sorted(files) if "LastResort" not in name.replace(" ", "")
    }


@functools.cache
def _letters(path: str) -> frozenset[int]:
    try:
        return frozenset(ft2font.FT2Font(path).get_charmap())
    except (OSError, RuntimeError):  # removed since Matplotlib listed it
        return frozenset()


def _with_codes(text: str, lacking: set[int]) -> str:
    parts, codes = [], 0
    for letter in text:
        if ord(letter) in lacking:
            if codes == _CODES_PER_LINE:
                parts.append("\n")
            codes = codes % _CODES_PER_LINE + 1
            parts.append(letter.encode("ascii", "backslashreplace").decode())
        else:
            codes = 0 if letter == "\n" else codes
            parts.append(letter)
    return "".join(parts)
