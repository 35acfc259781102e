"""The `kfjax` command: parse, run, and turn bad input into a message. JAX loads only when a command runs."""

import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kfjax.cli.parser import parser

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    arguments = parser().parse_args(argv)
    if argv is None:  # the process is ours, so its settings are too
        _keep_compilations()
    from kfjax.cli import commands

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _show_warning
            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        print(f"kfjax: error: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("kfjax: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"kfjax: warning: {message}", file=sys.stderr)


def _keep_compilations() -> None:
    """Keep compiled programs on disk, so that a second run starts quickly. JAX's own variables override this."""
    import platformdirs

    folder = Path(os.environ.get("KFJAX_CACHE") or platformdirs.user_cache_path("kfjax") / "compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
