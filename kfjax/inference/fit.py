"""`kf.fit`: check the request, search, and measure the result."""

import dataclasses
import os
import warnings
from typing import Any, Literal

import jax
import numpy as np

from kfjax.data.data import Data, as_data
from kfjax.errors import DataError, IdentifiabilityWarning, unknown
from kfjax.identifiability.bandits import check_model
from kfjax.identifiability.structure import Identifiability
from kfjax.inference import tables
from kfjax.inference.estimation import estimate
from kfjax.inference.fit_result import Fit
from kfjax.inference.hyperpriors import check_priors_suit_em
from kfjax.inference.objective import build_minimizer, prior_box
from kfjax.models.likelihood import log_likelihoods
from kfjax.models.model import Model, as_model
from kfjax.models.scan import trials_for
from kfjax.models.transforms import ParameterTransform
from kfjax.optimize.batched import Progress
from kfjax.optimize.limits import MAX_STARTS
from kfjax.optimize.multistart import Multistart
from kfjax.storage.checkpoint import VERSION, Checkpoint
from kfjax.utils import devices
from kfjax.utils.progress import bar
from kfjax.utils.text import count
from kfjax.utils.validation import check_int

METHODS = ("ml", "map", "em")
PRECISIONS = ("float64", "float32")
_REVISION = 2  # raise it with any change to the steps that a checkpoint keeps
_HOP = 0.6  # of each parameter's typical range
MAX_BELIEFS = 10**7  # trials × arms of one participant, all of which a gradient keeps


def fit(
    model: Model,
    data: Data,
    *,
    method: Literal["ml", "map", "em"] = "ml",
    starts: int | None = None,
    seed: int = 0,
    optimizer: Any = None,
    progress: bool | None = None,
    precision: Literal["float64", "float32"] = "float64",
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit `model` to every participant, from many starts, on all cores or devices.

    Args:
        method: `"ml"` for maximum likelihood, `"map"` for the posterior mode under the model's priors, or
            `"em"` for that under a normal group distribution that is estimated too.
        starts: For each participant. The default is 4, and 4 more for each free parameter.
        optimizer: Any Optax optimiser, in place of the built-in bounded BFGS.
        progress: Show a bar. By default it shows in a terminal or a notebook.
        precision: Of the search. The optimum is always polished and measured in float64.
        checkpoint: A file that keeps the finished work, so that the same call resumes after a kill.

    Warns:
        IdentifiabilityWarning: If the model has a symmetry. It is still fitted, and counted by its rank.
    """
    options = Options(method, starts, seed, optimizer, precision)
    model = prepare_model(model, data)
    structure = check_model(model, data)
    warn_of_symmetry(structure)
    with bar("Fitting", options.total(model, data), progress) as shown:
        result = run(model, data, structure, options, shown.update, checkpoint)
    if (failed := np.sum(~np.isfinite(result.table["log_likelihood"]))) and not model.fits_lapse:
        warnings.warn(
            f"The likelihood is zero for {count(failed, 'participant')}: whatever the parameters, the "
            "rule never makes one of their choices. Allow for such choices with `lapse=True`.",
            stacklevel=2,
        )
    return result


@dataclasses.dataclass(frozen=True)
class Options:
    """How to search, as `fit` takes it."""

    method: str = "ml"
    starts: int | None = None
    seed: int = 0
    optimizer: Any = None
    precision: str = "float64"

    def __post_init__(self) -> None:
        for kind, value, known in ("method", self.method, METHODS), ("precision", self.precision, PRECISIONS):
            if value not in known:
                raise ValueError(unknown(kind, value, known))
        check_int("seed", self.seed, 0)
        if self.starts is not None and check_int("starts", self.starts) > MAX_STARTS:
            raise ValueError(f"`starts` is for each participant, and its limit is {MAX_STARTS:,}.")
        if self.optimizer is not None and not (
            hasattr(self.optimizer, "init") and hasattr(self.optimizer, "update")
        ):
            raise TypeError(
                f"`optimizer` must be an Optax optimiser such as optax.adam(0.1), not {self.optimizer!r}."
            )

    def starts_for(self, model: Model) -> int:
        # Each start of a search without gradients is a whole population.
        return self.starts or (4 + 4 * len(model.parameters) if model.rule.smooth else 8)

    def total(self, model: Model, data: Data) -> int | None:
        """The number of searches in this process, if that is known in advance."""
        known = self.method == "ml" and not model.shared
        return len(data.participants) * self.starts_for(model) // jax.process_count() if known else None


def prepare_model(model: Model, data: Data) -> Model:
    """`model` resolved on `data`, with a warning if its fixed values suit other rewards."""
    as_model(model)
    if (longest := as_data(data).study.lengths.max()) * data.n_arms > MAX_BELIEFS:
        raise DataError(
            f"One participant has {longest:,} trials of {data.n_arms:,} arms, and the limit for "
            f"trials × arms is {MAX_BELIEFS:,}. Check `participant`."
        )
    model = model.resolve(data)
    if not data.trials().scored.any():
        raise DataError("No choice is scored, so there is nothing to fit. Check `forced` and `scored`.")
    if misfit := model.off_scale(data):
        warnings.warn(misfit, stacklevel=3)
    return model


def warn_of_symmetry(structure: Identifiability, consequence: str = "") -> None:
    if not structure.identifiable:
        advice = f"{structure.explanation()[:-1]}, as model.identified() does."
        message = f"{structure.name} is not identifiable. {advice}"
        warnings.warn(f"{message} {consequence}".strip(), IdentifiabilityWarning, stacklevel=3)


def run(
    model: Model,
    data: Data,
    structure: Identifiability,
    options: Options,
    progress: Progress = None,
    checkpoint: str | os.PathLike[str] | None = None,
    warm: np.ndarray | None = None,
) -> Fit:
    """Fit a resolved model whose structure is known, without warnings.

    `warm` holds further starts, as participants × starts × parameters in natural units.
    """
    if not model.parameters:
        return tables.without_parameters(model, data, structure, options.method)
    search = search_for(model, data, options, progress, checkpoint)
    found = estimate(
        model, search, options.method, None if warm is None else model.transform.to_optimizer(warm)
    )
    search.checkpoint.write()
    return tables.measured(model, data, structure, found, options.method, options.seed)


def search_for(
    model: Model, data: Data, options: Options, progress: Progress = None, checkpoint: Any = None
) -> Multistart:
    if not model.rule.smooth and (options.method != "ml" or options.optimizer is not None):
        raise ValueError(
            f"The rule {model.rule.name} moves in steps, so it has no gradient for an optimiser and no "
            'curvature for Laplace\'s method. Fit it with method="ml" and the default optimiser.'
        )
    if options.method == "em" and len(data.participants) < 3:
        raise ValueError('method="em" estimates a group, so it needs three or more participants. Use "map".')
    if options.method == "em":
        check_priors_suit_em(model, model.table.is_shared)
    method = None
    if options.optimizer is not None:
        from kfjax.optimize.optax_solver import OptaxSolver

        method = OptaxSolver(optimizer=options.optimizer)
    transform, own_priors = model.transform, {} if options.method == "ml" else model.table.stated_priors
    # Far from 0, float32 would round the rewards themselves.
    x64 = options.precision == "float64" or _far_from_zero(model)
    minimizer = build_minimizer(model, data, method, priors=own_priors, x64=x64)
    box = transform.box if options.method == "ml" else prior_box(transform, own_priors)
    starts = transform.starts(options.starts_for(model), options.seed)
    hop = hop_lengths(transform) if model.rule.smooth and method is None else None

    def identity() -> dict[str, Any]:
        settings = [
            options.method,
            len(starts),
            int(options.seed),
            options.precision,
            method and method.signature(),
        ]
        return run_identity(model, data) | {"options": settings, VERSION: _REVISION}

    saved = Checkpoint(checkpoint, identity, writes=jax.process_index() == 0)
    devices.require_same([checkpoint is None, len(saved.steps)], "Put the checkpoint where all can read it.")
    return Multistart(minimizer, box, starts, saved, progress, hop)


def hop_lengths(transform: ParameterTransform) -> np.ndarray:
    """How far basin hopping moves each search coordinate."""
    return _HOP * (
        transform.to_optimizer(transform.ranges.typical_upper)
        - transform.to_optimizer(transform.ranges.typical_lower)
    )


def _far_from_zero(model: Model) -> bool:
    return model.scales is not None and abs(model.scales.center) > 1e3 * model.scales.reward


def run_identity(model: Model, data: Data) -> dict[str, Any]:
    """What a checkpoint must share with a run. A user's own parts are known by one log-likelihood."""
    typical = model.transform.named(model.transform.from_standard(np.full(len(model.parameters), 0.3)))
    sample = f"{log_likelihoods(model, typical, data.select(data.participants[:1]))[0]:.8g}"
    found = {"data": [*trials_for(model, data)], "model": [model, sample]}
    return found | {"priors": [_heights(each) for each in (model.priors | model.group_priors).values()]}


def _heights(prior: Any) -> list[str]:
    """Two log densities, which tell apart even the priors that the saved format cannot hold."""
    from numpyro.distributions import biject_to

    with jax.enable_x64(True):
        points = (biject_to(prior.support)(np.full(prior.shape(), place)) for place in (-0.7, 0.3))
        return [f"{prior.log_prob(point).sum():.8g}" for point in points]
