"""The methods section: equations, bounds, seeds and versions."""

import importlib.metadata
import inspect
import platform
from typing import Any

import pandas as pd

from kfjax.models import known, names, rules
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.learners import DeltaRule, KalmanFilter, NoLearning
from kfjax.models.model import Model
from kfjax.reporting.analyses import Analysis
from kfjax.storage.text import count, listing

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
    "TU = √(v₁ + v₂).",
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
    rows = {
        name: (_SYMBOLS.get(names.base(name), ""), _setting(model, name)) for name in names.expanded(model)
    }
    return pd.DataFrame.from_dict(rows, orient="index", columns=["symbol", "value"]).rename_axis("parameter")


def paragraph(analysis: Analysis) -> str:
    """What was done, in words that can go into a paper. It names only the analyses that gave a result."""
    starts = {each.name: each.fit.starts for each in analysis.models if each.fit.starts}
    sentences = [
        "Each model was fitted to each participant's scored choices by maximum likelihood "
        "within the bounds below" + f", from {_by_model(starts, 'starting point')}" * bool(starts) + ".",
        "Forced and unscored choices updated beliefs but did not enter the likelihood, and "
        "missed trials did neither.",
        "Structural identifiability was checked numerically on the study's design, by searching "
        "for changes of the "
        "parameters that change no choice probability, and one parameter was fixed for each that was found.",
        *_checks(analysis),
        f"The seed was {analysis.settings.seed}. The software was {_versions()}.",
    ]
    return " ".join(sentences)


def _checks(analysis: Analysis) -> list[str]:
    models, comparison, confusion = analysis.models, analysis.comparison, analysis.confusion
    profiled = {each.name: each.profile.table["participant"].nunique() for each in models if each.profile}
    recovered = {
        each.name: each.recovery.estimates["participant"].nunique() for each in models if each.recovery
    }
    repeats = {each.name: len(each.predictive.simulations) for each in models if each.predictive}
    drawn = any(size < len(analysis.data.participants) for size in profiled.values())
    simulated = len(confusion.scores) // len(confusion.table) if confusion else 0
    sentences = {
        f"95% profile-likelihood intervals were computed for {_by_model(profiled, 'participant')}"
        + ", drawn at random where that is not everyone" * drawn
        + ".": profiled,
        "Models were compared by summed BIC, and by random-effects selection on −BIC/2.": comparison,
        f"For parameter recovery, {_by_model(recovered, 'participant')} were simulated from the estimates "
        "and fitted again.": recovered,
        f"For model recovery, each model simulated {simulated} participants, and every model was fitted "
        "to them.": confusion,
        f"Predictive checks simulated the study {_by_model(repeats, 'time')} from the estimates.": repeats,
    }
    return [sentence for sentence, done in sentences.items() if done]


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
    if (value := names.setting(model.fixed, name)) is not None:
        return f"fixed at {known.describe(value)}"
    lower, upper = model.ranges[name][2:4]
    shared = {name, names.base(name)} & set(model.shared)
    return f"{'shared by all' if shared else 'free'}, from {lower:.4g} to {upper:.4g}"


def _versions() -> str:
    packages = [
        f"{name} {importlib.metadata.version(name)}" for name in ("kfjax", "JAX", "NumPy", "SciPy", "pandas")
    ]
    return f"{listing(packages)} on Python {platform.python_version()}"
