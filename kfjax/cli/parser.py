"""The command line's options. They mirror the Python names."""

import argparse
import importlib.metadata
import shlex
import sys
from collections.abc import Sequence
from typing import Any

_PRESETS = (
    "kf-softmax, kf-ucb, kf-thompson, kf-ucb-greedy, kf-hybrid, daw2006, chakroun2020, gp-softmax, gp-ucb, "
    "delta-softmax, random"
)


class _Parser(argparse.ArgumentParser):
    """Keeps the words of the command, so that an error can offer the same command with more options."""

    def parse_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        parsed = super().parse_args(args, namespace)
        parsed.typed = list(sys.argv[1:] if args is None else args)
        return parsed


def as_option(name: str, value: Any) -> str:
    """A keyword argument as it is typed here: `missing=[0, 9]` is `--missing 0,9`."""
    option = f"--{name.replace('_', '-')}"
    if value is True:
        return option
    if isinstance(value, dict) and value:
        return " ".join(as_option(name, f"{key}={_joined(each)}") for key, each in value.items())
    if name == "where" and isinstance(value, list):
        return " ".join(as_option(name, each) for each in value)
    text = _joined(value)
    return (
        f"{option}={quoted(text)}"
        if text.startswith("-") and not text[1:].isdecimal()
        else f"{option} {quoted(text)}"
    )


def _joined(value: Any) -> str:
    values = value if isinstance(value, list | dict) else [value]
    return ",".join("" if each is None else str(each) for each in values)


def quoted(word: str) -> str:
    """A word as a shell needs it, if possible in double quotes, which Windows knows too."""
    if shlex.quote(word) == word or any(sign in word for sign in '"$`!') or word.endswith("\\"):
        return shlex.quote(word)
    return f'"{word}"'


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="kfjax", description="Fit Kalman-filter bandit models to people's choices.")
    top.add_argument("--version", action="version", version=f"kfjax {importlib.metadata.version('kfjax')}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, *groups: Any) -> None:
        own = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False
        )
        for add in groups:
            add(own)
        own.add_argument(
            "--seed", type=int, default=0, help="the same seed gives the same result (default: 0)"
        )
        own.add_argument("--quiet", action="store_true", help="show no progress bar and no summary")

    command("demo", "simulate a study, fit it, and write its report", _demo)
    command("report", "fit, check and compare models, in one HTML page", _file, _data, _models, _report)
    command("fit", "fit one model to every participant", _file, _data, _model, _fit)
    command("check", "say which parameters can be identified", _optional_file, _data, _model, _check)
    command("sample", "sample a posterior with NUTS", _file, _data, _model, _sample)
    command("simulate", "simulate people who play a task", _model, _simulate)
    return top


def _file(command: Any, nargs: str = "+") -> None:
    command.add_argument(
        "file",
        nargs=nargs,
        metavar="FILE",
        help="a table of trials; or several, a folder, a BIDS data set or a pattern",
    )


def _optional_file(command: Any) -> None:
    _file(command, "*")


def _list(group: Any, name: str, metavar: str, help: str) -> None:
    group.add_argument(name, action="append", metavar=metavar, help=help)


def _data(command: Any) -> None:
    group = command.add_argument_group(
        "data", 'For a list, repeat the option or separate the items by commas. An empty one is "".'
    )
    _list(
        group, "--participant", "COLUMNS", "default: participant or subjID; file if each file is one person"
    )
    group.add_argument("--choice", metavar="COLUMN", help="default: choice")
    _list(group, "--reward", "COLUMNS", "one column, or one for each arm (default: reward or outcome)")
    _list(
        group, "--trial", "COLUMNS", "such as session,trial (default: trial, or else the order of the rows)"
    )
    _list(group, "--block", "COLUMNS", "beliefs reset whenever these change; never guessed")
    _list(group, "--context", "COLUMNS", "interleaved pairs or cues, each with its own beliefs")
    _list(
        group, "--where", "COLUMN[=VALUES]", "the rows that are trials: those with these values, or with any"
    )
    group.add_argument(
        "--forced", metavar="COLUMN|N", help="a true/false column, or the first N trials of each block"
    )
    group.add_argument(
        "--scored", metavar="COLUMN[=VALUES]", help="a true/false column, or a test such as trial=5"
    )
    _list(
        group,
        "--offered",
        "COLUMNS",
        "columns that name the arms on offer; or chosen, for those chosen in each block",
    )
    _list(group, "--available", "COLUMNS", "a true/false column for each arm")
    _list(group, "--schedule", "COLUMNS", "every arm's payoff, for simulation")
    _list(group, "--arms", "LABELS", "the arms in order (default: those chosen, sorted)")
    _list(group, "--missing", "CODES", "further codes for a missed trial, such as 0")
    group.add_argument(
        "--reward-as",
        choices=["payoff", "per_arm", "sum", "running_total", "loss"],
        help="what the reward columns hold",
    )
    _list(group, "--missing-reward", "CODES", "codes for a reward that was not shown, such as -999")
    group.add_argument(
        "--feedback",
        metavar="full|partial|COLUMN",
        help="whether unchosen arms' rewards were shown; or a true/false column that says when",
    )
    _list(group, "--unchosen", "COLUMN", "what the other of two arms paid, blank where it was not shown")
    group.add_argument("--gaps", choices=["missed", "ignore"], help="what skipped trial numbers are")
    _list(group, "--sheet", "NAMES", "the workbook's sheets to read")
    group.add_argument(
        "--encoding", metavar="NAME", help="of text files, unless UTF-8, UTF-16 or Windows-1252"
    )


def _model(command: Any, help: str = "", required: bool = True) -> None:
    group = command.add_argument_group("model")
    text = f"one of {_PRESETS}; or file.py:name for your own{help}"
    group.add_argument("--model", action="append", required=required, metavar="NAME", help=text)
    _list(group, "--fix", "NAME=VALUE", "a number, 'per_arm(10,0)' or 'columns(a,b)'")
    _list(group, "--free", "NAME", "free a parameter that the preset fixes")
    _list(group, "--bound", "NAME=LOW,HIGH", "limits for fitting; leave a side empty for its default")
    _list(group, "--vary", "NAME=COLUMN", "one value for each level of a within-person condition")
    _list(group, "--share", "NAME", "one value for all participants")
    group.add_argument(
        "--identified", action="store_true", help="fix the fewest parameters that remove every symmetry"
    )
    group.add_argument("--belief", choices=["predictive", "posterior", "outcome"], help="what the rule sees")
    group.add_argument(
        "--drift-first", action=argparse.BooleanOptionalAction, help="drift before a block's first trial"
    )
    for name in "decay", "lapse", "perseveration", "bias":
        group.add_argument(f"--{name}", action="store_const", const=True, help=f"add a free {name}")
    _list(group, "--positions", "COLUMNS", "for a Gaussian process: the chosen arm's coordinates")
    group.add_argument("--kernel", help="for a Gaussian process: rbf, matern12, matern32 or matern52")


def _models(command: Any) -> None:
    _model(command, ". Repeat it to compare (default: kf-softmax, kf-ucb and kf-thompson)", required=False)


def _outputs(command: Any, what: str) -> None:
    command.add_argument(
        "--out", metavar="FILE", help=f"write {what} as CSV (default: -, for standard output)"
    )
    command.add_argument("--save", metavar="FILE", help="save the whole result, for kf.load")


def _search(command: Any) -> None:
    command.add_argument(
        "--starts", type=int, help="for each participant (default: 4, and 4 for each parameter)"
    )


def _fit(command: Any) -> None:
    command.add_argument("--method", choices=["ml", "map", "em"], default="ml", help="default: ml")
    _search(command)
    command.add_argument(
        "--precision", choices=["float64", "float32"], default="float64", help="of the search"
    )
    command.add_argument("--checkpoint", metavar="FILE", help="keep finished work here, and resume from it")
    _outputs(command, "the estimates")
    command.add_argument(
        "--latents",
        metavar="FILE",
        help="write trial-wise beliefs and probabilities as CSV; - is standard output",
    )


def _check(command: Any) -> None:
    _search(command)
    command.add_argument(
        "--checkpoint", metavar="FILE", help="keep finished profiles here, and resume from it"
    )
    command.add_argument("--level", type=float, default=0.95, help="of the profile intervals (default: 0.95)")
    command.add_argument(
        "--out",
        metavar="FILE",
        help="write each participant's intervals and verdicts as CSV; - is standard output",
    )


def _sample(command: Any) -> None:
    command.add_argument(
        "--pooling", choices=["partial", "none", "complete"], default="partial", help="default: partial"
    )
    _list(command, "--effects", "NAME=FORMULA", "between-person terms, such as 'inverse_temperature=~cond'")
    for name, default in ("chains", 4), ("warmup", 500), ("draws", 2000):
        command.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    command.add_argument("--target-acceptance", type=float, default=0.9, help="raise it against divergences")
    command.add_argument("--checkpoint", metavar="FILE", help="keep finished work here, and resume from it")
    _outputs(command, "the summary")


def _simulate(command: Any) -> None:
    _list(command, "--params", "NAME=VALUE", "a free parameter's value, the same for everyone")
    tasks = ["restless", "daw2006", "stationary", "safe_risky", "horizon", "grid"]
    command.add_argument("--task", choices=tasks, default="restless", help="default: restless")
    for name in "arms", "trials", "blocks":
        command.add_argument(f"--{name}", type=int, help="default: the task's own")
    command.add_argument(
        "--feedback", choices=["partial", "full"], help="full shows every arm's reward (default: partial)"
    )
    _list(command, "--task-option", "NAME=VALUE", "any other setting of the task, such as noise_variance=25")
    command.add_argument("--participants", type=int, default=20, help="default: 20")
    command.add_argument(
        "--out", metavar="FILE", help="write the trials as CSV (default: -, for standard output)"
    )


def _report(command: Any) -> None:
    _search(command)
    command.add_argument(
        "--subset",
        type=int,
        metavar="N",
        help="the most participants in profiles and recovery (default: 100, or fewer for costly models)",
    )
    command.add_argument(
        "--out", metavar="FILE", default="report.html", help="tables go beside it (default: report.html)"
    )


def _demo(command: Any) -> None:
    command.add_argument(
        "--out", metavar="FILE", default="kfjax-demo/report.html", help="default: %(default)s"
    )
