"""Print on a console whose encoding lacks some letters, as Windows's cp1252 does when output is redirected.

Such a letter is spelled out: `-` for a minus sign, `alpha` for α, and otherwise as Python escapes it.
"""

import codecs
import io
import sys
import unicodedata

_HANDLER = "kfjax.spell_out"
_SIGNS = {"−": "-", "–": "-", "×": "x", "·": "*", "±": "+/-", "²": "^2", "≤": "<=", "≥": ">=", "√": "sqrt"}


def printable(text: str) -> str:
    """`text` as it is if the standard output can take it, and else with the letters it lacks spelled out."""
    encoding, errors = getattr(sys.stdout, "encoding", None) or "utf-8", getattr(sys.stdout, "errors", None)
    return text if errors == _HANDLER else text.encode(encoding, _HANDLER).decode(encoding)


def spell_out(*streams: object) -> None:
    """Make the `streams` spell out the letters that their encodings lack."""
    for stream in streams:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=_HANDLER)


def _spelled(letter: str) -> str:
    name = unicodedata.name(letter, "")
    if name.startswith("GREEK SMALL LETTER ") and name.count(" ") == 3:
        return name.split()[-1].lower().replace("lamda", "lambda")
    return _SIGNS.get(letter) or letter.encode("ascii", "backslashreplace").decode()


def _handle(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return "".join(map(_spelled, error.object[error.start : error.end])), error.end


codecs.register_error(_HANDLER, _handle)
