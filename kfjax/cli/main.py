"""The `kfjax` command: parse, run, and turn bad input into a message. JAX loads only when a command runs."""

import atexit
import gc
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from kfjax.cli import interrupts
from kfjax.cli.options import respell_keywords
from kfjax.utils import console

_BAD_INPUT = 2
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give its exit status."""
    if argv is None:  # the process is ours, so its settings are too
        interrupts.install()
        console.spell_out(sys.stdout, sys.stderr)
        os.environ["MPLBACKEND"] = "agg"  # figures only go to files
        # Importing makes many objects that never die. Searching them for garbage takes a fifth of a short
        # run.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    try:
        from kfjax.cli.parser import build_parser

        arguments = build_parser().parse_args(argv)
        if argv is None:
            _enable_compilation_cache()
        return _run(arguments)
    except KeyboardInterrupt:
        print(interrupts.MESSAGE, file=sys.stderr)
        return interrupts.STATUS


def _run(arguments: Namespace) -> int:
    from kfjax.cli import commands, outputs

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _print_problem("warning", message, arguments)
            with outputs.prepare(arguments):
                getattr(commands, arguments.command)(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError) as error:
        _print_problem("error", error, arguments)
        return _BAD_INPUT
    return 0


def _print_problem(kind: str, message: object, arguments: Namespace) -> None:
    print(f"kfjax: {kind}: {respell_keywords(str(message), arguments)}", file=sys.stderr)


def _enable_compilation_cache() -> None:
    """Keep JAX's other programs on disk too, beside those of `tuned_jit`. JAX's own variables win."""
    from kfjax.utils import disk_cache

    if folder := disk_cache.folder():
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
