"""The methods section: equations, bounds, seeds and versions."""

import importlib.metadata
import inspect
import platform
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from kfjax.inference.empirical_bayes import has_population
from kfjax.models import fixed_values, names, rules
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.learners import DeltaRule, KalmanFilter, NoLearning
from kfjax.models.model import Model
from kfjax.reporting import overview, prose
from kfjax.reporting.analyses import Analysis, Examined
from kfjax.utils.text import count, listing

_SYMBOLS = {
    "prior_mean": "m₀",
    "prior_variance": "v₀",
    "innovation_variance": "q",
    "noise_variance": "r",
    "decay": "λ",
    "decay_center": "θ",
    "length_scale": "ℓ",
    "learning_rate": "η",
    "inverse_temperature": "γ",
    "exploration_bonus": "β",
    "value_weight": "w₁",
    "directed_weight": "w₂",
    "random_weight": "w₃",
    "lapse": "ε",
    "perseveration": "ρ",
    "bias": "b",
}
_UPDATE = "k = v/(v + r), m ← m + k(reward − m), v ← (1 − k)v"
_RULES: dict[Any, str] = {
    rules.softmax: "Softmax: P(i) ∝ exp(γmᵢ).",
    rules.ucb: "Upper confidence bound: P(i) ∝ exp(γ(mᵢ + β√vᵢ)).",
    rules.greedy_ucb: "The arm with the largest mᵢ + β√vᵢ is chosen, and ties are shared equally.",
    rules.thompson: "Thompson sampling: P(i) is the probability that arm i has the largest of "
    "independent draws "
    "from N(mⱼ, vⱼ), ∫ φ(z) ∏ Φ((mᵢ − mⱼ + z√vᵢ)/√vⱼ) dz with the product over j ≠ i, computed "
    "by quadrature.",
    rules.hybrid: "P(first arm) = Φ(w₁V + w₂RU + w₃V/TU), with V = m₁ − m₂, RU = √v₁ − √v₂ and "
    "TU = √(v₁ + v₂). Where both arms are certain, TU is 10⁻⁴ of its value on the block's first trial.",
    rules.random: "Every arm on offer is equally likely.",
}
_ADDITIONS = {
    "posterior": "The rule sees the belief before each trial's drift.",
    "outcome": "The rule sees v + r in place of v.",
    "perseveration": "The rule sees ρ added to the mean of the arm chosen on the trial before.",
    "bias": "The rule sees a constant b added to each arm's mean.",
    "lapse": "With a lapse, P ← (1 − ε)P + ε/(arms on offer).",
}


def equations(model: Model) -> dict[str, str]:
    """How the model learns and chooses. A user's own part is described by its docstring."""
    rule = _RULES.get(model.rule.function) or _own(model.rule.name, model.rule.function)
    additions = [_ADDITIONS[name] for name in (model.belief, *model.modifiers) if name in _ADDITIONS]
    return {"Learning": _learning(model), "Choice": " ".join([rule, *additions])}


def bounds(model: Model) -> pd.DataFrame:
    """Each parameter's symbol, and its fixed value or its limits."""
    rows = {row.name: (_SYMBOLS.get(row.base, ""), _setting(model, row.name)) for row in model.table}
    return pd.DataFrame.from_dict(rows, orient="index", columns=["symbol", "value"]).rename_axis("parameter")


def paragraph(analysis: Analysis) -> str:
    """What was done, in words that can go into a paper. It names only the analyses that gave a result."""
    sentences = [
        *_fitting(analysis.models),
        *_trials(analysis),
        *_structure(analysis.models),
        *_profiles(analysis),
        *_comparison(analysis),
        *_simulations(analysis),
        f"The seed was {analysis.settings.seed}. The software was {_versions()}.",
    ]
    return " ".join(sentences)


def _fitting(models: list[Examined]) -> Iterator[str]:
    free = [each for each in models if each.fit.model.parameters]
    if smooth := {each.name: each.fit.starts for each in free if each.fit.model.rule.smooth}:
        yield (
            f"{_subject(smooth, models)} fitted to each participant's scored choices by maximum likelihood "
            f"within the bounds below, by BFGS from {_by_model(smooth, 'starting point')} and basin hopping "
            "from the best."
        )
    if stepped := {each.name: each.fit.starts for each in free if not each.fit.model.rule.smooth}:
        yield (
            f"{_subject(stepped, models)} fitted by maximum likelihood within the bounds below, by "
            f"differential evolution from {_by_model(stepped, 'population')}."
        )
    sharing = [each for each in free if each.fit.model.shared]
    if integrated := [each.name for each in sharing if has_population(each.fit.model, len(each.fit.table))]:
        yield (
            f"The shared parameters of {listing(integrated)} maximised the marginal likelihood, with each "
            "participant's own parameters integrated out over an estimated normal population."
        )
    if fixed := [each.name for each in models if not each.fit.model.parameters]:
        yield f"{_subject(fixed, models)} scored without fitting, having no free parameter."


def _subject(named: Collection[str], models: list[Examined]) -> str:
    if len(named) == len(models) > 1:
        return "Each model was"
    return f"The model {listing(named)} was" if len(named) == 1 else f"The models {listing(named)} were"


def _trials(analysis: Analysis) -> Iterator[str]:
    counts = overview.participants(analysis.data).sum()
    if kinds := [kind for kind in ("forced", "unscored") if counts[kind]]:
        yield f"{listing(kinds).capitalize()} choices updated beliefs but did not enter the likelihood."
    if counts["missed"]:
        yield "Missed trials gave no reward to learn from, and did not enter the likelihood."


def _structure(models: list[Examined]) -> Iterator[str]:
    if any(each.structure.parameters for each in models):
        yield (
            "Structural identifiability was checked numerically on the study's design, by searching for "
            "changes of the parameters that change no choice probability."
        )
    for each in models:
        if remedy := prose.remedy(each):
            yield f"To identify {each.name}, the analysis fixed {remedy}."


def _profiles(analysis: Analysis) -> Iterator[str]:
    models = analysis.models
    if sizes := {each.name: each.profile.table["participant"].nunique() for each in models if each.profile}:
        drawn = min(sizes.values()) < len(analysis.data.participants)
        which = ", drawn at random where that is not everyone" if drawn else ""
        yield f"95% profile-likelihood intervals were computed for {_by_model(sizes, 'participant')}{which}."
    if better := [f"{count(each.refitted, 'participant')} ({each.name})" for each in models if each.refitted]:
        yield f"The profiles found a better optimum for {listing(better)}, which all the results use."


def _comparison(analysis: Analysis) -> Iterator[str]:
    if comparison := analysis.comparison:
        selection = "" if np.isnan(comparison.omnibus_risk) else ", and by random-effects selection on −BIC/2"
        yield f"Models were compared by summed BIC{selection}."


def _simulations(analysis: Analysis) -> Iterator[str]:
    models, confusion = analysis.models, analysis.confusion
    sizes = {each.name: each.recovery.estimates["participant"].nunique() for each in models if each.recovery}
    if sizes:
        yield f"For parameter recovery, {_by_model(sizes, 'participant')} were simulated and fitted."
    if confusion:
        yield (
            f"For model recovery, each model simulated {len(confusion.scores) // len(confusion.table)} "
            "participants, and every model was fitted to them."
        )
    sources = [each for each in models if each.fit.model.parameters and (each.recovery or confusion)]
    if drawn := [each.name for each in sources if has_population(each.fit.model, len(each.fit.table))]:
        yield (
            f"The true values under {listing(drawn)} were drawn from independent normal distributions, "
            "estimated from the data by marginal likelihood, for each parameter or its logarithm or log-odds."
        )
    if copied := [each.name for each in sources if each.name not in drawn]:
        yield f"The true values under {listing(copied)} were the participants' estimates."
    if repeats := {each.name: len(each.predictive.simulations) for each in models if each.predictive}:
        yield f"Predictive checks simulated the study {_by_model(repeats, 'time')} from the estimates."


def _by_model(numbers: dict[str, int], noun: str) -> str:
    """`20 starts`, or `20 starts (a and b) and 24 starts (c)` where the models differ."""
    groups = {size: [name for name in numbers if numbers[name] == size] for size in numbers.values()}
    return listing(
        count(size, noun) + f" ({listing(own)})" * (len(groups) > 1) for size, own in groups.items()
    )


def _learning(model: Model) -> str:
    learner: Any = model.learner
    drift = "m ← λm + (1 − λ)θ and v ← λ²v + q" if "decay" in model.declared else "v ← v + q"
    descriptions: dict[type, str] = {
        KalmanFilter: "Kalman filter. Each block starts every arm at the mean m = m₀ and the "
        "variance v = v₀. "
        f"Before each choice{'' if model.drift_first else ' but the first of a block'}, all "
        f"arms drift: {drift}. "
        f"After a reward, the chosen arm learns: {_UPDATE}.",
        GaussianProcess: "Gaussian process. In each block the arms' means have the prior mean m₀ and the "
        f"covariance v₀·K(‖x − x′‖/ℓ), where K is the {getattr(learner, 'kernel', '')} kernel, "
        "and are conditioned on "
        "each reward with the noise variance r. The rule sees each arm's marginal mean m and variance v.",
        DeltaRule: "Delta rule. Each block starts every arm at m = m₀, and the chosen arm "
        "learns: m ← m + η(reward − m).",
        NoLearning: "None.",
    }
    return descriptions.get(type(learner)) or _own(learner.name, type(learner))


def _own(name: str, part: Any) -> str:
    return f"The user's own {name}. {inspect.cleandoc(part.__doc__ or '')}".strip()


def _setting(model: Model, name: str) -> str:
    if (value := model.table[name].value) is not None:
        return f"fixed at {fixed_values.describe(value)}"
    lower, upper = model.ranges[name][2:4]
    shared = {name, names.base(name)} & set(model.shared)
    return f"{'shared by all' if shared else 'free'}, from {lower:.4g} to {upper:.4g}"


def _versions() -> str:
    packages = [
        f"{name} {importlib.metadata.version(name)}" for name in ("kfjax", "JAX", "NumPy", "SciPy", "pandas")
    ]
    return f"{listing(packages)} on Python {platform.python_version()}"
