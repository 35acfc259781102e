"""The usual models by name."""

import inspect
from typing import Any, NamedTuple

from kfjax.errors import unknown
from kfjax.models import rules
from kfjax.models.delta_rule import DeltaRule
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.kalman_filter import KalmanFilter
from kfjax.models.learners import AbstractLearner, NoLearning, option_defaults
from kfjax.models.model import Model
from kfjax.models.parameters import declared_in


class Preset(NamedTuple):
    learner: type[AbstractLearner]
    rule: Any
    options: dict[str, Any] = {}  # noqa: RUF012
    fixed: dict[str, float] = {}  # noqa: RUF012


PRESETS = {
    "kf-softmax": Preset(KalmanFilter, rules.softmax),
    "kf-ucb": Preset(KalmanFilter, rules.ucb),
    "kf-thompson": Preset(KalmanFilter, rules.thompson),
    "kf-ucb-greedy": Preset(KalmanFilter, rules.greedy_ucb),
    "kf-hybrid": Preset(KalmanFilter, rules.hybrid),
    "daw2006": Preset(
        KalmanFilter, rules.softmax, {"decay": True, "drift_first": False}, {"noise_variance": 16}
    ),
    "chakroun2020": Preset(
        KalmanFilter,
        rules.ucb,
        {"decay": 0.9836, "drift_first": False, "perseveration": True},
        {
            "decay_center": 50,
            "prior_mean": 50,
            "prior_variance": 16,
            "innovation_variance": 2.8**2,
            "noise_variance": 16,
        },
    ),
    "gp-softmax": Preset(GaussianProcess, rules.softmax),
    "gp-ucb": Preset(GaussianProcess, rules.ucb),
    "delta-softmax": Preset(DeltaRule, rules.softmax),
    "random": Preset(NoLearning, rules.random),
}
_MODEL_OPTIONS = tuple(
    name
    for name, each in inspect.signature(Model.__init__).parameters.items()
    if each.kind is each.KEYWORD_ONLY
)


def preset(name: str, **options: Any) -> Model:
    """One of the usual models.

    Args:
        name: Such as `"kf-softmax"`, `"kf-ucb"` or `"kf-thompson"`. docs/models.md lists them.
        **options: Those of `Model`, and those of its learner in `kf.learners`. An option that adds a
            parameter of its own name, such as `decay`, frees it if `True` and fixes it if a number.

    Returns:
        The model.

    Example:
        >>> kf.preset("kf-softmax", perseveration=True).name
        'KalmanFilter + softmax + perseveration'
    """
    if name not in PRESETS:
        raise ValueError(unknown("preset", name, PRESETS))
    learner, rule, defaults, fixed = PRESETS[name]
    own = option_defaults(learner)
    options = defaults | options
    if options.get("decay") is False:
        del options["decay"]
    for option in options:
        if option not in (*_MODEL_OPTIONS, *own):
            hint = "A parameter's value is set with model.fix(...)."
            raise ValueError(f"{unknown(f'{name} option', option, (*_MODEL_OPTIONS, *own))} {hint}")
    arguments = {key: options.pop(key) for key in own if key in options}
    values = {
        key: value for key, value in arguments.items() if own[key] is False and not isinstance(value, bool)
    }
    part = learner(**arguments | dict.fromkeys(values, True))
    if stray := [key for key in values if key not in declared_in(part)]:
        raise ValueError(f"`{stray[0]}` is True or False, not {values[stray[0]]!r}.")
    model, fixed = Model(part, rule, **options), fixed | values
    return model.fix(**{key: value for key, value in fixed.items() if key in model.declared})


def options_of(name: str) -> tuple[str, ...]:
    """The options that a preset takes."""
    if name not in PRESETS:
        raise ValueError(unknown("preset", name, PRESETS))
    return (*_MODEL_OPTIONS, *option_defaults(PRESETS[name].learner))
