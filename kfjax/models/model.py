"""`Model`: a learner and a rule, with what is fixed, bounded, varied, shared or given a prior."""

import functools
import re
from collections.abc import Callable
from typing import Any, ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from kfjax.data.data import Data
from kfjax.data.keys import refuse_if
from kfjax.errors import unknown
from kfjax.models import checks, labels, names, summary
from kfjax.models.fixed_values import Columns, Known, as_known
from kfjax.models.learners import AbstractLearner
from kfjax.models.parameters import STANDARD, Parameter
from kfjax.models.ranges import Range, Scales, resolve_range, reward_scale, variance_unit
from kfjax.models.rule_spec import RuleSpec, as_rule
from kfjax.models.transforms import ParameterTransform
from kfjax.utils.console import printable
from kfjax.utils.modules import replace

BELIEFS = ("predictive", "posterior", "outcome")


class Model(eqx.Module):
    """A learner and a choice rule. Models are immutable: each method returns a new one.

    Args:
        learner: One of `kf.learners`, or your own `AbstractLearner`.
        rule: One of `kf.rules`, or your own function from a `Belief` to log-probabilities.
        belief: What the rule sees: the belief after this trial's drift (`"predictive"`), before it
            (`"posterior"`), or after it with the noise variance added (`"outcome"`).
        drift_first: Whether beliefs also drift before a block's first trial.
        lapse: P ← (1 − ε)P + ε/(arms on offer). `True` frees ε, and a number fixes it.
        perseveration: The rule sees ρ added to the arm chosen on the trial before. `True` or a number.
        bias: The rule sees a constant added to each arm but the first. `True`, or `kf.per_arm(...)`.
    """

    saved_as: ClassVar[str] = "model"

    learner: AbstractLearner
    rule: RuleSpec = eqx.field(static=True)
    belief: str = eqx.field(static=True)
    drift_first: bool = eqx.field(static=True)
    modifiers: tuple[str, ...] = eqx.field(static=True)
    fixed: dict[str, Known]
    bounds: dict[str, np.ndarray]
    priors: dict[str, Any]
    group_priors: dict[str, Any]
    varied: tuple[tuple[str, str], ...] = eqx.field(static=True)  # parameter, column
    levels: tuple[tuple[str, tuple[str, ...]], ...] = eqx.field(static=True)  # parameter, its levels
    categorical: tuple[str, ...] = eqx.field(static=True)  # varied by C(column), until levels are known
    shared: tuple[str, ...] = eqx.field(static=True)
    scales: Scales | None
    column_maxima: dict[str, np.ndarray]  # of parameters that are read from the data
    ranges: dict[str, Range]

    def __init__(
        self,
        learner: AbstractLearner,
        rule: Any,
        *,
        belief: Literal["predictive", "posterior", "outcome"] = "predictive",
        drift_first: bool = True,
        lapse: Any = False,
        perseveration: Any = False,
        bias: Any = False,
    ) -> None:
        if belief not in BELIEFS:
            raise ValueError(unknown("belief", belief, BELIEFS))
        if drift_first not in (True, False):
            raise ValueError(f"`drift_first` is True or False, not {drift_first!r}.")
        options = {"perseveration": perseveration, "bias": bias, "lapse": lapse}
        options = {name: value for name, value in options.items() if value is not False}
        self.learner, self.rule = checks.as_learner(learner), as_rule(rule)
        self.belief, self.drift_first, self.modifiers = belief, bool(drift_first), tuple(options)
        self.fixed = {n: as_known(n, v, STANDARD[n]) for n, v in options.items() if v is not True}
        self.bounds, self.priors, self.varied, self.levels, self.shared = {}, {}, (), (), ()
        self.scales, self.column_maxima, self.ranges, self.group_priors = None, {}, {}, {}
        self.categorical = ()
        checks.parts_fit(self)

    @property
    def declared(self) -> dict[str, Parameter]:
        """Every parameter's declaration, fixed or free."""
        modifiers = {name: STANDARD[name] for name in self.modifiers}
        return names.declared_in(self.learner) | self.rule.declared | modifiers

    @property
    def parameters(self) -> list[str]:
        """The free parameters' names. One that varies is `name[level]` once `resolve` has seen the levels."""
        return [name for name in names.expanded(self) if not {name, names.base(name)} & self.fixed.keys()]

    @property
    def name(self) -> str:
        return " + ".join([self.learner.name, self.rule.name, *self.modifiers])

    def fix(self, **values: Any) -> "Model":
        """Fix parameters at a number, at `kf.per_arm(...)`, or at `kf.columns(...)` of the data."""
        fixed = {name: as_known(name, value, self._declaration(name)) for name, value in values.items()}
        for name, value in fixed.items():
            checks.may_be_fixed(self, name, value)
        kept = {name: value for name, value in self.fixed.items() if names.base(name) not in fixed}
        varied = tuple(pair for pair in self.varied if pair[0] not in fixed)
        levels = tuple(pair for pair in self.levels if names.base(pair[0]) not in fixed)
        maxima = {name: value for name, value in self.column_maxima.items() if name not in fixed}
        return self._changed(fixed=kept | fixed, varied=varied, levels=levels, column_maxima=maxima)

    def free(self, *parameters: str) -> "Model":
        """Make fixed parameters free again."""
        for name in parameters:
            self._declaration(name)
            checks.may_be_freed(self, name)
        fixed = {n: v for n, v in self.fixed.items() if not {n, names.base(n)} & set(parameters)}
        return self._changed(fixed=fixed)

    def bound(self, **limits: tuple[float | None, float | None]) -> "Model":
        """Set limits for fitting, as `name=(low, high)`. `None` keeps the default on that side."""
        bounds = {
            name: checks.as_bounds(name, pair, self._declaration(name)) for name, pair in limits.items()
        }
        return self._changed(bounds=self.bounds | bounds)

    def prior(self, **distributions: Any) -> "Model":
        """Give each participant's parameter a NumPyro distribution, for MAP and for unpooled sampling."""
        for name, distribution in distributions.items():
            checks.prior_suits(name, distribution, self._declaration(name))
        return self._changed(priors=self.priors | distributions)

    def group_prior(self, **distributions: Any) -> "Model":
        """Replace priors of partial pooling: `mu_<name>`, `sigma_<name>` or `effect_<name>`.

        They are on the scale of the parameter's link, such as its logarithm. Printing `kf.numpyro_model`
        shows the links and the defaults.
        """
        for site, distribution in distributions.items():
            checks.group_prior_suits(self, site, distribution)
        return self._changed(group_priors=self.group_priors | distributions)

    def vary(self, **conditions: str) -> "Model":
        """Give a parameter one value for each level of a column, as `name="column"`.

        A column of many numbers is refused as continuous, unless it is written `"C(column)"`.
        """
        varied, categorical = dict(self.varied), set(self.categorical) - set(conditions)
        for name, column in conditions.items():
            self._declaration(name)
            checks.may_vary(self, name, column)
            stated = re.fullmatch(r"C\((.+)\)", column)
            varied[name] = stated[1] if stated else column
            categorical |= {name} if stated else set()
        levels = tuple(pair for pair in self.levels if names.base(pair[0]) not in conditions)
        return self._changed(
            varied=tuple(sorted(varied.items())), levels=levels, categorical=tuple(sorted(categorical))
        )

    def share(self, *parameters: str) -> "Model":
        """Give parameters one value for all participants."""
        for name in parameters:
            self._declaration(name)
            checks.is_free(self, name, "shared")
        return self._changed(shared=tuple(sorted({*self.shared, *parameters})))

    def identified(self, data: Data | None = None) -> "Model":
        """Fix the fewest parameters that remove every symmetry: `noise_variance=1` for softmax and UCB."""
        from kfjax.identifiability.structural import check_identifiability

        return self.fix(**check_identifiability(self, data).remedy)

    def resolve(
        self, data: Data | Any = None, *, center: float | None = None, scale: float | None = None
    ) -> "Model":
        """Settle the default bounds, starts and priors, and the levels of conditions.

        The defaults follow the mean and SD of the rewards in `data`, or of a task, without any strays far
        beyond the rest, unless `center` and `scale` are given. A resolved model keeps its own, so a second
        group gets the same defaults.
        """
        if data is not None and not isinstance(data, Data):
            data = checks.as_task(data).example()
        model = self if data is None else self.placed(data)
        if self.scales is not None:
            found = self.scales.center, self.scales.reward
        elif data is not None:
            found = reward_scale(data.study.trials.reward[data.study.trials.feedback])
        elif center is None or scale is None:
            raise ValueError("`resolve` needs data, a task, or both `center` and `scale`.")
        stated = center is not None or scale is not None
        center, scale = (found[0] if center is None else center), (found[1] if scale is None else scale)
        if not (np.isfinite(center) and 0 < scale < np.inf):
            raise ValueError(f"`center` must be finite and `scale` positive, not {center} and {scale}.")
        maxima = {} if data is None else _column_maxima(model, data)
        settled = set(model.parameters) == set(self.ranges) and maxima.keys() <= self.column_maxima.keys()
        if self.scales and not stated and settled:
            return model
        scales = Scales(
            center, scale, scale**2, 1.0, float(stated or bool(self.scales and self.scales.stated))
        )
        return model._changed(scales=scales, column_maxima=maxima | self.column_maxima)

    def placed(self, data: Data, known: Any = ()) -> "Model":
        """This model with the levels and positions in `data`, and any levels among the `known` names."""
        learner, levels = self.learner.placed(data), names.levels(self, data, known)
        model = replace(self, learner=learner, levels=levels, categorical=())
        checks.suits_data(model, data)
        return model

    @property
    def transform(self) -> ParameterTransform:
        """The coordinates of the free parameters."""
        if self.scales is None:
            raise ValueError("The model's defaults depend on the rewards. Call model.resolve(data) first.")
        return ParameterTransform.of(
            {name: self._declaration(name).support for name in self.parameters}, self.ranges
        )

    def init(self, key: Any = None, *, participants: int | None = None) -> dict[str, jax.Array]:
        """Unconstrained values to start your own optimiser from: typical ones, or random ones given a key.

        Each has one entry for each of so many `participants`, except that a shared parameter is one number.
        """
        transform = self.transform
        starts = transform.from_optimizer(transform.starts(256, 0))
        typical = jnp.asarray(np.quantile(_logit(transform, starts), [0.1, 0.5, 0.9], axis=0))
        shape = (len(transform),) if participants is None else (participants, len(transform))
        low, middle, high = (jnp.broadcast_to(row, shape) for row in typical)
        start = middle if key is None else jax.random.uniform(key, shape, minval=low, maxval=high)
        return {
            name: value.ravel()[0] if names.is_shared(self, name) else value
            for name, value in transform.named(start).items()
        }

    def constrain(self, unconstrained: dict[str, Any]) -> dict[str, jax.Array]:
        """Map any real numbers smoothly to parameters within their bounds. A shared one is one number."""
        transform = self.transform

        def bounded(stacked: jax.Array) -> jax.Array:
            lower, upper = (jnp.broadcast_to(side, stacked.shape) for side in transform.box)
            return transform.from_optimizer(lower + jax.nn.sigmoid(stacked) * (upper - lower))

        return _transform(self, bounded, unconstrained)

    def unconstrain(self, params: dict[str, Any]) -> dict[str, jax.Array]:
        """The inverse of `constrain`. A value on a bound maps to a large, finite number."""
        return _transform(self, functools.partial(_logit, self.transform), params)

    def to_record(self) -> dict[str, Any]:
        from kfjax.models.records import to_record

        return to_record(self)

    def __repr__(self) -> str:
        return printable(summary.describe(self))

    def _declaration(self, name: str) -> Parameter:
        return self.declared[names.checked_base(self, name)]

    def _changed(self, **changes: Any) -> "Model":
        """A copy with these fields, and with its defaults settled again if it is resolved."""
        model = replace(self, **changes)
        if model.scales is None or any(isinstance(v, jax.core.Tracer) for v in jax.tree.leaves(model)):
            return model
        center, scale = float(model.scales.center), float(model.scales.reward)
        followed = variance_unit(model.declared, model.fixed, model.column_maxima)
        variance = followed if followed and model.rule.scale_free else scale**2
        scales = Scales(
            *map(np.asarray, (center, scale, variance, model.learner.spacing, model.scales.stated))
        )
        ranges = {
            name: resolve_range(name, model._declaration(name), scales, names.setting(model.bounds, name))
            for name in model.parameters
        }
        return replace(model, scales=scales, ranges=ranges)


def as_model(model: Any) -> Model:
    if not isinstance(model, Model):
        found = repr(model) if isinstance(model, str) else f"a {type(model).__name__}"
        raise TypeError(f"The first argument must be a model, such as kf.preset('kf-ucb'), not {found}.")
    return model


def _column_maxima(model: Model, data: Data) -> dict[str, np.ndarray]:
    return {
        name: np.asarray(max(column.max() for column in data.trials(value.names).columns.values()))
        for name, value in model.fixed.items()
        if isinstance(value, Columns)
    }


def _transform(
    model: Model, function: Callable[[jax.Array], jax.Array], params: dict[str, Any]
) -> dict[str, jax.Array]:
    """Apply a function of the vector of free parameters, and keep each shared one a single number."""
    names.check_given(model.parameters, params)
    shared = {name: _one_for_all(name, params[name]) for name in params if names.is_shared(model, name)}
    given = (jnp.asarray(shared.get(name, params[name]), float) for name in model.parameters)
    columns = jnp.broadcast_arrays(*given)
    values = model.transform.named(function(jnp.stack(columns, -1) if columns else jnp.zeros(0)))
    for name, value in shared.items():  # undo the broadcasting
        shape = np.shape(value)
        values[name] = values[name][(0,) * (values[name].ndim - len(shape)) + tuple(map(slice, shape))]
    return labels.like(params, values)


def _one_for_all(name: str, value: Any) -> Any:
    """A shared parameter's one value, given once or for each participant."""
    if np.ndim(value) != 1:
        return value
    value = jnp.asarray(value, float)
    message = f"{name} is shared, but its values differ between participants. Give one number."
    return refuse_if(jnp.nanmax(value) > jnp.nanmin(value), message, jnp.nanmax(value))


def _logit(transform: ParameterTransform, values: Any) -> Any:
    """The log-odds of each value's place between its bounds, in search coordinates."""
    xp = np if isinstance(values, np.ndarray) else jnp
    lower, upper = (xp.broadcast_to(side, values.shape) for side in transform.box)
    margin = 4 * xp.finfo(values.dtype).eps
    share = xp.clip((transform.to_optimizer(values) - lower) / (upper - lower), margin, 1 - margin)
    return xp.log(share) - xp.log1p(-share)
