"""The `kfjax` command: parse, run, and turn bad input into a message. JAX loads only when a command runs."""

import os
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from kfjax.cli.parser import parser

_BAD_INPUT, _INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    arguments = parser().parse_args(argv)
    if argv is None:  # the process is ours, so its settings are too
        _keep_compilations()
        os.environ["MPLBACKEND"] = "agg"  # figures only go to files
    from kfjax.cli import commands

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _say("warning", message, arguments)
            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        _say("error", error, arguments)
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("kfjax: interrupted", file=sys.stderr)
        return _INTERRUPTED
    return 0


def _say(kind: str, message: object, arguments: Namespace) -> None:
    print(f"kfjax: {kind}: {_with_options(str(message), arguments)}", file=sys.stderr)


def _with_options(text: str, arguments: Namespace) -> str:
    """The library's advice in this command's terms: `missing=[0]` becomes `--missing 0`."""

    def option(match: re.Match[str]) -> str:
        name, value = match[1], (match[2] or "").strip('[]"')
        spelled = f"--{name.replace('_', '-')} {'' if value == 'True' else value}".strip()
        return f"`{spelled}`" if name in arguments else match[0]

    text = re.sub(r"model\.(fix|free|bound|identified)\((?:\.\.\.)?\)", r"`\1`", text)
    return re.sub(r"`(\w+)(?:=([^`]+))?`", option, text)


def _keep_compilations() -> None:
    """Keep compiled programs on disk, so that a second run starts quickly. JAX's own variables win."""
    import platformdirs

    folder = Path(os.environ.get("KFJAX_CACHE") or platformdirs.user_cache_path("kfjax") / "compiled")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
