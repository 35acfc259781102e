"""The command line's options. They mirror the Python names."""

import argparse
import importlib.metadata
from typing import Any

_PRESETS = (
    "kf-softmax, kf-ucb, kf-thompson, kf-ucb-greedy, kf-hybrid, daw2006, chakroun2020, gp-softmax, gp-ucb, "
    "delta-softmax, random"
)


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="kfjax", description="Fit Kalman-filter bandit models to people's choices."
    )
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
        "file", nargs=nargs, metavar="FILE", help="a table with one row a trial, several, or a folder"
    )


def _optional_file(command: Any) -> None:
    _file(command, "*")


def _list(group: Any, name: str, metavar: str, help: str) -> None:
    group.add_argument(name, action="append", metavar=metavar, help=help)


def _data(command: Any) -> None:
    group = command.add_argument_group(
        "data", "For a list, repeat the option or separate the items by commas."
    )
    _list(group, "--participant", "COLUMNS", "default: participant or subjID")
    group.add_argument("--choice", metavar="COLUMN", help="default: choice")
    _list(group, "--reward", "COLUMNS", "one column, or one for each arm (default: reward or outcome)")
    group.add_argument("--trial", metavar="COLUMN", help="default: trial, or else the order of the rows")
    _list(group, "--block", "COLUMNS", "beliefs reset whenever these change; never guessed")
    group.add_argument(
        "--forced", metavar="COLUMN|N", help="a true/false column, or the first N trials of each block"
    )
    group.add_argument(
        "--scored", metavar="COLUMN[=VALUES]", help="a true/false column, or a test such as trial=5"
    )
    _list(group, "--available", "COLUMNS", "a true/false column for each arm")
    _list(group, "--schedule", "COLUMNS", "every arm's payoff, for simulation")
    _list(group, "--arms", "LABELS", "the arms in order (default: those chosen, sorted)")
    _list(group, "--missing", "CODES", "further codes for a missed trial, such as 0")
    group.add_argument(
        "--gaps", choices=["missed", "ignore"], default="missed", help="what skipped trial numbers are"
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
    command.add_argument("--out", metavar="FILE", help=f"write {what} as CSV (default: standard output)")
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
        "--latents", metavar="FILE", help="write trial-wise beliefs and probabilities as CSV"
    )


def _check(command: Any) -> None:
    _search(command)
    command.add_argument("--level", type=float, default=0.95, help="of the profile intervals (default: 0.95)")
    command.add_argument(
        "--out", metavar="FILE", help="write each participant's intervals and verdicts as CSV"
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
    _list(command, "--task-option", "NAME=VALUE", "any other setting of the task, such as noise_variance=25")
    command.add_argument("--participants", type=int, default=20, help="default: 20")
    command.add_argument("--out", metavar="FILE", help="write the trials as CSV (default: standard output)")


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
