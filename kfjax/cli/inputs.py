"""Turn the command line's text into data, models and tasks."""

import dataclasses
import re
import runpy
import sys
import traceback
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import kfjax as kf
from kfjax.cli.parser import as_option, quoted
from kfjax.data import cells
from kfjax.data.reading.proposal import ColumnsNotFound
from kfjax.errors import unknown
from kfjax.models import names, presets

_CALL = re.compile(r"(per_arm|columns)\((.*)\)")
_ADDED = ("decay", "lapse", "perseveration", "bias")
_OPTIONS = ("belief", "drift_first", *_ADDED, "positions", "kernel")
_LISTS = (
    "participant",
    "reward",
    "trial",
    "block",
    "context",
    "offered",
    "available",
    "schedule",
    "unchosen",
    "sheet",
)
_LABELS = ("arms", "missing", "missing_reward")
_WORDS = ("choice", "reward_as", "feedback", "gaps", "encoding")
_NEED_DATA = (*_LISTS, *_LABELS, *_WORDS, "where", "forced", "scored", "starts", "checkpoint", "out")


def items(given: list[str] | None) -> list[str] | None:
    return given and [item.strip() for each in given for item in each.split(",")]


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Each `name=value`, of which one argument may hold several, separated by commas."""
    found: dict[str, str] = {}
    for text in given or ():
        for part in [text] if option == "effects" else re.split(r",\s*(?=[^,=()]+=)", text):
            name, equals, value = part.partition("=")
            if not (equals and name.strip() and value.strip()):
                raise ValueError(f"--{option} takes NAME=VALUE, not {part!r}.")
            if found.setdefault(name.strip(), value.strip()) != value.strip():
                raise ValueError(f"--{option} gives {name.strip()} two values. Keep one.")
    return found


def number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{name} needs a number such as 1.5, not {text!r}.") from None


def data(arguments: Namespace) -> kf.Data:
    options: dict[str, Any] = {name: _cells(getattr(arguments, name)) for name in _LISTS}
    options |= {name: _labels(_cells(getattr(arguments, name))) for name in _LABELS}
    options |= {name: getattr(arguments, name) for name in _WORDS}
    forced = int(arguments.forced) if (arguments.forced or "").isdecimal() else arguments.forced
    column, test, values = (arguments.scored or "").partition("=")
    try:
        read = kf.read(
            arguments.file[0] if len(arguments.file) == 1 else arguments.file,
            **options,
            where=_where(arguments.where),
            forced=forced,
            scored=None if test else arguments.scored,
        )
    except ColumnsNotFound as error:
        if not error.proposal:
            raise
        added = [as_option(name, value) for name, value in error.proposal.items()]
        command = " ".join(["kfjax", *map(quoted, arguments.typed), *added])
        raise kf.DataError(f"{error.problem} The likeliest reading is:\n  {command}") from None
    return _scored_where(read, column, values.split(",")) if test else read


def _cells(given: list[str] | None) -> list[str] | None:
    """Like `items`, but "" is an empty list, and a comma within brackets belongs to its item."""
    if given is None:
        return None
    return [item.strip() for each in given for item in re.split(r",(?![^\[]*\])", each) if item.strip()]


def _where(given: list[str] | None) -> list[Any] | None:
    """Each COLUMN, and each COLUMN=VALUES, in which an empty value stands for a blank."""
    if given is None:
        return None
    columns: list[str] = []
    values: dict[str, list[str]] = {}
    for part in (part for text in given for part in re.split(r",(?=[^,=]+=)", text)):
        name, equals, listed = part.partition("=")
        if equals:
            values.setdefault(name.strip(), []).extend(listed.split(","))
        else:
            columns += _cells([name]) or []
    return [*columns, values]


def check_without_data(arguments: Namespace) -> None:
    if given := [name for name in _NEED_DATA if getattr(arguments, name) is not None]:
        raise ValueError(f"--{given[0].replace('_', '-')} needs a FILE of data.")


def _labels(texts: list[str] | None) -> list[Any] | None:
    return texts and cells.whole_numbers(texts)


def _scored_where(data: kf.Data, column: str, values: list[str]) -> kf.Data:
    if absent := [value for value in values if value.strip() not in data.levels(column)]:
        raise ValueError(unknown(f"{column} value", absent[0], data.levels(column)))
    codes, labels = cells.distinct(data.study.table[data.find(column)])
    wanted = [code for code, label in enumerate(labels) if str(label) in map(str.strip, values)]
    return data.scoring(np.isin(codes, wanted))


def model(arguments: Namespace, data: kf.Data | None = None, **options: Any) -> kf.Model:
    if len(arguments.model) > 1:
        raise ValueError(
            f"`kfjax {arguments.command}` takes one --model. To compare several, use `kfjax report`."
        )
    return next(iter(models(arguments, arguments.model, data, **options).values()))


def models(arguments: Namespace, specs: list[str], data: kf.Data | None, **extra: Any) -> dict[str, kf.Model]:
    """Each setting applies to the models that it can apply to, and must apply to one."""
    built = _set(arguments, _built(arguments, specs, extra))
    return {spec: each.identified(data) if arguments.identified else each for spec, each in built.items()}


def _built(arguments: Namespace, specs: list[str], extra: dict[str, Any]) -> dict[str, kf.Model]:
    options = {name: getattr(arguments, name) for name in _OPTIONS} | {
        "positions": items(arguments.positions)
    }
    options = extra | {name: value for name, value in options.items() if value is not None}
    if unnamed := [spec for spec in specs if spec.endswith(".py")]:
        raise ValueError(f"Add the name that the model has in the file, as in --model {unnamed[0]}:model.")
    accepted = {spec: presets.options_of(spec) if ":" not in spec else () for spec in specs}
    if unused := [name for name in options if not any(name in each for each in accepted.values())]:
        raise ValueError(f"--{unused[0].replace('_', '-')} is not an option of {' or '.join(specs)}.")
    return {
        spec: _own(spec)
        if ":" in spec
        else kf.preset(spec, **{n: v for n, v in options.items() if n in accepted[spec]})
        for spec in specs
    }


def _set(arguments: Namespace, built: dict[str, kf.Model]) -> dict[str, kf.Model]:
    settings: dict[str, dict[str, Any]] = {
        "free": dict.fromkeys(items(arguments.free) or ()),
        "vary": pairs("vary", arguments.vary),
        "fix": {name: _known(name, text) for name, text in pairs("fix", arguments.fix).items()},
        "bound": {name: _limits(name, text) for name, text in pairs("bound", arguments.bound).items()},
        "share": dict.fromkeys(items(arguments.share) or ()),
    }
    if both := [name for name in settings["vary"] if name in settings["fix"]]:
        raise ValueError(
            f"{both[0]} is in both --fix and --vary. To fix one level, name it as {both[0]}[LEVEL]."
        )
    for method, values in settings.items():
        takers = {name: _takers(method, name, built) for name in values}
        for spec, each in built.items():
            own = {name: value for name, value in values.items() if spec in takers[name]}
            built[spec] = (
                getattr(each, method)(*own) if method in ("free", "share") else getattr(each, method)(**own)
            )
    return built


def _takers(method: str, name: str, built: dict[str, kf.Model]) -> list[str]:
    """The models that a setting of the parameter `name` can apply to, of which there must be one."""
    whole = names.base(name)
    specs = [spec for spec, each in built.items() if whole in each.declared]
    if not specs:
        every = dict.fromkeys(known for each in built.values() for known in each.declared)
        option = whole.removesuffix("_center")
        raise ValueError(unknown("parameter", name, every) + f" Add it with --{option}." * (option in _ADDED))
    if method in ("fix", "free"):
        return specs
    if not (specs := [spec for spec in specs if names.lookup(built[spec].fixed, name) is None]):
        raise ValueError(
            f"{name} is fixed, so --{method} cannot apply to it. Take it out of --fix, or add --free {whole} "
            "if the model itself fixes it."
        )
    return specs


def _own(spec: str) -> kf.Model:
    path, _, name = spec.rpartition(":")
    if not Path(path).is_file():
        raise ValueError(f"There is no file {path!r}, which --model {spec} names.")
    if (folder := str(Path(path).resolve().parent)) not in sys.path:
        sys.path.append(folder)  # so that it can import the files beside it
    try:
        found = {key: value for key, value in runpy.run_path(path).items() if isinstance(value, kf.Model)}
    except Exception as error:  # the user's code may fail in any way
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        place = f" on line {lines[-1]}" if lines else ""
        raise ValueError(f"{path} failed{place}. {type(error).__name__}: {error}") from error
    if name not in found:
        raise ValueError(f"In {path}: {unknown('model', name, found)}")
    return found[name]


def _known(name: str, text: str) -> Any:
    if not (call := _CALL.fullmatch(text)):
        return number(name, text)
    parts = [part.strip(" '\"") for part in call[2].split(",")]
    return kf.columns(*parts) if call[1] == "columns" else kf.per_arm(*(number(name, part) for part in parts))


def _limits(name: str, text: str) -> tuple[float | None, ...]:
    sides = re.split("[,:]", text.strip("()"))
    if len(sides) != 2:
        raise ValueError(f"--bound takes {name}=LOW,HIGH, not {text!r}.")
    return tuple(number(name, side) if side.strip() else None for side in sides)


def task(arguments: Namespace) -> Any:
    default = getattr(kf.tasks, arguments.task)()
    settings: dict[str, Any] = {
        name: getattr(arguments, name) for name in ("arms", "trials", "blocks", "feedback")
    }
    for name, text in pairs("task-option", arguments.task_option).items():
        settings[name] = _task_setting(name, text)
    settings = {name: value for name, value in settings.items() if value is not None}
    known = [field.name for field in dataclasses.fields(default)]
    if stray := [name for name in settings if name not in known]:
        raise ValueError(unknown(f"{arguments.task} setting", stray[0], known))
    return dataclasses.replace(default, **settings)


def _task_setting(name: str, text: str) -> Any:
    """The kind of feedback, true or false, a number, or several separated by commas."""
    if name == "feedback":
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    values = tuple(cells.plain(number(name, part)) for part in text.split(","))
    return values if len(values) > 1 else values[0]
