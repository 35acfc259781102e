"""What each command does: a thin layer over the public verbs."""

import sys
import warnings
from argparse import Namespace
from typing import Any

import kfjax as kf
from kfjax.cli import inputs
from kfjax.storage.csv import write_csv

_PAPERS_MODELS = ["kf-softmax", "kf-ucb", "kf-thompson"]


def fit(arguments: Namespace) -> None:
    data = _read(arguments)
    options = _take(arguments, "method", "starts", "precision", "checkpoint")
    result = kf.fit(inputs.model(arguments, data), data, **options)
    if arguments.save:
        result.save(arguments.save)
    notes = []
    if arguments.latents:
        write_csv(latents := kf.latents(result), arguments.latents, index=False)
        notes = [f"Latents: {latents.attrs['note']}"] if "note" in latents.attrs else []
    write_csv(result.table, arguments.out, index=True)
    _tell(arguments, result.model, result, *notes)


def check(arguments: Namespace) -> None:
    if not arguments.file:
        inputs.check_without_data(arguments)
    if not 0 < arguments.level < 1:  # now, and not after the fit
        raise ValueError(f"--level must be between 0 and 1, such as 0.95, not {arguments.level:g}.")
    data = _read(arguments) if arguments.file else None
    model = inputs.model(arguments, data)
    print(kf.check_identifiability(model, data, seed=arguments.seed), flush=True)
    if data is not None and model.parameters:
        options = _take(arguments, "starts")
        result = kf.profile(
            kf.fit(model, data, **options),
            level=arguments.level,
            progress=options["progress"],
            checkpoint=arguments.checkpoint,
        )
        print(result)
        if arguments.out:
            write_csv(result.table, arguments.out, index=False)


def sample(arguments: Namespace) -> None:
    data = _read(arguments)
    options = _take(arguments, "pooling", "chains", "warmup", "draws", "target_acceptance", "checkpoint")
    effects = inputs.pairs("effects", arguments.effects)
    with warnings.catch_warnings():
        if not arguments.quiet:  # the summary says the same
            warnings.simplefilter("ignore", kf.ConvergenceWarning)
        result = kf.sample(inputs.model(arguments, data), data, effects=effects, **options)
    if arguments.save:
        result.save(arguments.save)
    write_csv(result.summary(participants=True), arguments.out, index=True)
    _tell(arguments, result)


def simulate(arguments: Namespace) -> None:
    task = inputs.task(arguments)
    layout = (
        {"positions": task.positions} if hasattr(task, "positions") and "gp-" in arguments.model[0] else {}
    )
    params = {
        name: inputs.number(name, text) for name, text in inputs.pairs("params", arguments.params).items()
    }
    model = inputs.model(arguments, **layout)
    data = kf.simulate(model, params, task, participants=arguments.participants, seed=arguments.seed)
    payoffs = {f"payoff_{arm}": data.study.payoffs[:, index] for index, arm in enumerate(data.arms)}  # type: ignore[index]
    if hasattr(task, "positions"):
        payoffs = dict(zip("xy", task.positions[data.study.choice].T, strict=True)) | payoffs
    write_csv(data.to_frame().assign(**payoffs), arguments.out, index=False)
    _tell(arguments, data)


def report(arguments: Namespace) -> None:
    data = _read(arguments)
    models = inputs.models(arguments, arguments.model or _PAPERS_MODELS, data)
    short = {spec.rpartition(":")[2]: model for spec, model in models.items()}
    print(
        kf.report(
            short if len(short) == len(models) else models,
            data,
            arguments.out,
            **_take(arguments, "starts", "subset"),
        )
    )


def demo(arguments: Namespace) -> None:
    from kfjax.reporting.demo import run

    print(run(arguments.out, **_take(arguments)))


def _read(arguments: Namespace) -> kf.Data:
    data = inputs.data(arguments)
    _tell(arguments, data)
    return data


def _take(arguments: Namespace, *names: str) -> dict[str, Any]:
    options = {name: getattr(arguments, name) for name in (*names, "seed")}
    return options | {"progress": False if arguments.quiet else None}


def _tell(arguments: Namespace, *summaries: object) -> None:
    if not arguments.quiet:
        print(*summaries, sep="\n", file=sys.stderr)
