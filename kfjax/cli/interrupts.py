"""End on Ctrl-C with one line, at whatever moment it comes."""

import os
import signal
import sys
import traceback
from types import FrameType
from typing import Any, NoReturn

MESSAGE, STATUS = "kfjax: interrupted", 130
_IMPORTING = {"importlib._bootstrap", "_frozen_importlib"}
_WRITING = {"kfjax.cli.commands", "kfjax.cli.outputs"}


def install() -> None:
    """Take over Ctrl-C for the whole process, unless it was started to ignore that."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
        sys.unraisablehook = _unraisable


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Unwind a running command, so that it removes its half-written files. At any other moment, just leave.

    An extension module that is interrupted while it loads aborts or raises another error.
    """
    signal.signal(signal.SIGINT, _leave)  # a second Ctrl-C waits for nothing
    modules = {each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame)}
    if modules & _IMPORTING or not modules & _WRITING:
        _leave()
    raise KeyboardInterrupt


def _unraisable(event: Any) -> None:
    """Python prints and then drops an interrupt that lands in a callback, such as JAX's for the GC."""
    if event.exc_type is KeyboardInterrupt:
        _leave()
    sys.__unraisablehook__(event)


def _leave(*_: object) -> NoReturn:
    os.write(2, f"{MESSAGE}\n".encode())
    os._exit(STATUS)
