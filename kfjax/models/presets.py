"""The usual models by name."""

from typing import Any, NamedTuple

from kfjax.errors import unknown
from kfjax.models import rules
from kfjax.models.gaussian_process import GaussianProcess
from kfjax.models.learners import DeltaRule, KalmanFilter, NoLearning
from kfjax.models.model import Model


class Preset(NamedTuple):
    learner: type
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
_MODEL_OPTIONS = ("belief", "drift_first", "lapse", "perseveration", "bias", "response")
_LEARNER_OPTIONS: dict[type, tuple[str, ...]] = {
    KalmanFilter: ("decay",),
    GaussianProcess: ("positions", "kernel"),
}


def preset(name: str, **options: Any) -> Model:
    """One of the usual models.

    Args:
        name: Such as `"kf-softmax"`, `"kf-ucb"` or `"kf-thompson"`. docs/models.md lists them.
        **options: Those of `Model`. Kalman models also take `decay` (`True` for free, or a number), and
            Gaussian-process models take `positions` and `kernel`.

    Returns:
        The model.

    Example:
        >>> kf.preset("kf-softmax", perseveration=True).name
        'KalmanFilter + softmax + perseveration'
    """
    if name not in PRESETS:
        raise ValueError(unknown("preset", name, PRESETS))
    learner, rule, defaults, fixed = PRESETS[name]
    own = _LEARNER_OPTIONS.get(learner, ())
    options = defaults | options
    if options.get("decay") is False:
        del options["decay"]
    for option in options:
        if option not in (*_MODEL_OPTIONS, *own):
            hint = "A parameter's value is set with model.fix(...)."
            raise ValueError(f"{unknown(f'{name} option', option, (*_MODEL_OPTIONS, *own))} {hint}")
    if learner is GaussianProcess and "positions" not in options:
        raise ValueError(f"{name} needs `positions`: an array of arms × dimensions, or columns of the data.")
    if options.get("decay", True) is not True:
        fixed, options = fixed | {"decay": options["decay"]}, options | {"decay": True}
    arguments = {key: options.pop(key) for key in own if key in options}
    model = Model(learner(**arguments), rule, **options)
    return model.fix(**{key: value for key, value in fixed.items() if key in model.declared})


def options_of(name: str) -> tuple[str, ...]:
    """The options that a preset takes."""
    if name not in PRESETS:
        raise ValueError(unknown("preset", name, PRESETS))
    return (*_MODEL_OPTIONS, *_LEARNER_OPTIONS.get(PRESETS[name].learner, ()))
