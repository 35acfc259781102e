"""`kf.load`: rebuild a saved result from a closed list of kinds."""

import os
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

from kfjax.migration import migrate
from kfjax.models import records
from kfjax.models.model import Model
from kfjax.storage import archive
from kfjax.storage.codec import Saved

# A file can only choose among these. They are named, not imported, so that loading a fit needs no NumPyro.
KINDS = {
    "comparison": "kfjax.evaluation.comparison:Comparison",
    "cross_validation": "kfjax.evaluation.validation:CrossValidation",
    "model_recovery": "kfjax.evaluation.model_recovery:ModelRecovery",
    "one_step_ahead": "kfjax.evaluation.one_step:OneStepAhead",
    "parameter_recovery": "kfjax.evaluation.parameter_recovery:ParameterRecovery",
    "predictive_check": "kfjax.evaluation.falsification:PredictiveCheck",
    "convergence": "kfjax.inference.convergence:Convergence",
    "design": "kfjax.identifiability.information:Design",
    "diagnosis": "kfjax.inference.diagnosis.findings:Diagnosis",
    "effects": "kfjax.inference.sampling.effects:Effects",
    "finding": "kfjax.inference.diagnosis.findings:Finding",
    "posterior": "kfjax.inference.sampling.posterior:Posterior",
    "profile": "kfjax.identifiability.profiles:Profile",
    "data": "kfjax.data.dataset:Data",
    "fit": "kfjax.inference.fits:Fit",
    "identifiability": "kfjax.identifiability.structure:Identifiability",
    "symmetry": "kfjax.identifiability.symmetries:Symmetry",
}


def load(
    path: str | os.PathLike[str], *, model: Model | Sequence[Model] | Mapping[str, Model] | None = None
) -> Any:
    """Read a result that its `save` method wrote. Nothing that the file names is imported or run.

    Args:
        model: For a result whose model has your own learner, rule or prior: that model, or several. Without
            it the tables load, and anything that computes asks for it.
    """
    given = (
        list(model.values()) if isinstance(model, Mapping) else [model] if isinstance(model, Model) else model
    )
    kind, record, version = archive.read_with_version(path)

    def build(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: build(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(build, value))
        if not isinstance(value, Saved):
            return value
        if value.kind not in (Model.saved_as, *KINDS):
            raise ValueError(f"{path} holds a {value.kind!r}, which this kfjax does not know. Upgrade kfjax.")
        fields = migrate(value.kind, build(value.record), version)
        if value.kind == Model.saved_as:
            return records.from_record(fields, list(given or ()))
        return pkgutil.resolve_name(KINDS[value.kind]).from_record(fields)

    try:
        return build(Saved(kind, record))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged, or was saved by a newer kfjax ({error!r}).") from error
