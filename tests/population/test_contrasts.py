"""Contrasts of formulas and interactions, from draws whose cells are known."""

import numpy as np
import pandas as pd
import pytest

import kfjax as kf
from kfjax.identifiability.structural import Identifiability
from kfjax.population.contrasts import contrast
from kfjax.population.draws import PopulationDraws
from kfjax.population.effects import evaluate_formula

MODEL = kf.preset("delta-softmax").fix(learning_rate=0.3)
FULL = "~ drug * horizon + pupil"
PEOPLE = 8


@pytest.fixture(scope="module")
def data():
    rng, row = np.random.default_rng(0), np.arange(PEOPLE * 12)
    columns = {
        "participant": row // 12,
        "choice": rng.integers(2, size=len(row)),
        "reward": rng.normal(size=len(row)),
        "drug": np.where(row % 2, "on", "off"),
        "horizon": np.where(row // 2 % 2, 6, 1),
        "dose": np.array(["a", "b", "c"])[row % 3],
        "pupil": rng.normal(10, 3, len(row)),
        "group": np.where(row // 12 % 2, "patient", "control"),
        "sex": np.where(row // 24 % 2, "m", "f"),
    }
    return kf.read(pd.DataFrame(columns))


def medians(model, data, values, parameter, column=None, *, effects=None, pooling="partial"):
    model = model.resolve(data)
    values = dict.fromkeys(model.parameters, np.zeros(PEOPLE)) | values
    draws = PopulationDraws(
        model,
        data,
        pooling,
        {parameter: evaluate_formula(effects, data)} if effects else {},
        Identifiability("", "", model.parameters, [], None),
        {name: np.broadcast_to(each, (1, 2, *np.shape(each))) for name, each in values.items()},
    )
    return contrast(draws, parameter, column, 0.95)["median"].droplevel("parameter").to_dict()


def coefficients(base, prefix="group_"):
    terms = {"Intercept": 2, "drug[on]": 0.5, "horizon[6]": -0.3, "pupil": 0.1, "drug[on]:horizon[6]": 0.8}
    return {f"{prefix}{base}[{term}]": float(value) for term, value in terms.items()}


def test_main_effects_and_the_interaction_are_the_coefficients_under_the_identity(data):
    model, values = MODEL.vary(prior_mean=FULL), coefficients("prior_mean")
    assert medians(model, data, values, "prior_mean") == pytest.approx(
        {
            "drug: on − off": 0.5,
            "horizon: 6 − 1": -0.3,
            "pupil: slope per SD": 0.1 * data.to_frame()["pupil"].std(),
            "drug:horizon: (on − off) × (6 − 1)": 0.8,
        }
    )
    assert medians(model, data, values, "prior_mean", "drug") == pytest.approx({"on − off": 0.5})
    for text in "drug:horizon", "horizon * drug":
        assert medians(model, data, values, "prior_mean", text) == pytest.approx(
            {"(on − off) × (6 − 1)": 0.8}
        )
    with pytest.raises(ValueError, match="no interaction 'drug:pupil'"):
        medians(model, data, values, "prior_mean", "drug:pupil")


def test_under_a_log_link_an_interaction_is_given_on_both_scales(data):
    name = "inverse_temperature"
    found = medians(MODEL.vary(inverse_temperature=FULL), data, coefficients(name), name)

    def cell(drug, long):
        return 2 * np.exp(0.5 * drug - 0.3 * long + 0.8 * drug * long)

    assert found["drug: on − off"] == pytest.approx(cell(0.5, 0) - cell(-0.5, 0))
    label = "drug:horizon: (on − off) × (6 − 1)"
    assert found[label] == pytest.approx(
        cell(0.5, 0.5) - cell(-0.5, 0.5) - cell(0.5, -0.5) + cell(-0.5, -0.5)
    )
    assert found[f"{label}, on the log scale"] == pytest.approx(0.8)


def test_three_levels_give_every_pair(data):
    model = MODEL.vary(prior_mean="~ C(dose, contr.treatment('b'))")
    values = {
        f"group_prior_mean[{term}]": x for term, x in {"Intercept": 9, "dose[a]": 1, "dose[c]": 4}.items()
    }
    assert medians(model, data, values, "prior_mean") == pytest.approx({"b − a": -1, "c − a": 3, "c − b": 4})


def test_without_pooling_it_is_the_participants_mean(data):
    name = "inverse_temperature"
    values = {row: x * np.arange(1, PEOPLE + 1) / 10 for row, x in coefficients(name, "").items()}
    found = medians(MODEL.vary(inverse_temperature=FULL), data, values, name, "drug:horizon", pooling="none")
    assert found["(on − off) × (6 − 1), on the log scale"] == pytest.approx(0.8 * 0.45)


@pytest.mark.parametrize(
    ("varied", "sites"),
    [
        ("~ drug", ["prior_mean[Intercept]", "prior_mean[drug[on]]"]),
        ("drug", ["prior_mean", "prior_mean_shift"]),
    ],
)
def test_a_group_interacts_with_a_condition(data, varied, sites):
    values = {f"mu_{site}": 1.0 for site in sites} | {
        f"effect_{sites[0]}": [5.0],
        f"effect_{sites[1]}": [0.7],
    }
    found = medians(
        MODEL.vary(prior_mean=varied), data, values, "prior_mean", "group:drug", effects="~ group"
    )
    assert found == pytest.approx({"(on − off) × (patient − control)": 0.7})


def test_two_groupings_interact(data):
    values = {"mu_prior_mean": 1.0, "effect_prior_mean": [5.0, 3.0, -0.4]}
    found = medians(MODEL, data, values, "prior_mean", "sex:group", effects="~ group * sex")
    assert found == pytest.approx({"(m − f) × (patient − control)": -0.4})
    with pytest.raises(ValueError, match="no interaction"):
        medians(MODEL, data, values, "prior_mean", "sex:group", effects="~ group + sex")


def test_an_empty_cell_between_people_is_named(data):
    with pytest.raises(kf.DataError, match=r"group is patient and sex is m is empty.*group:sex"):
        evaluate_formula("~ group * sex", data.select([0, 1, 2, 4, 5, 6]))
