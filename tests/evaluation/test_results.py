"""What every result of this package can do."""

import dataclasses
import io

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import kfjax as kf

VERBS = {
    "compare": lambda fits, **options: kf.compare(fits, **options),
    "cross_validate": lambda fits, **options: kf.cross_validate(fits["sticky"], folds=2, **options),
    "recover_parameters": lambda fits, **options: kf.recover_parameters(
        fits["sticky"],
        trials=[50, 100],
        effect={"perseveration": 0.5},
        group_sizes=10,
        participants=40,
        **options,
    ),
    "recover_models": lambda fits, **options: kf.recover_models(fits, participants=40, **options),
    "predictive_check": lambda fits, **options: kf.predictive_check(fits["guess"], simulations=40, **options),
    "one_step_ahead": lambda fits, **options: kf.one_step_ahead(fits["sticky"], **options),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_result_repeats_saves_and_plots(verb, fits, tmp_path, capsys):
    result = VERBS[verb](fits)
    assert not capsys.readouterr().err
    pd.testing.assert_frame_equal(VERBS[verb](fits, progress=True).table, result.table)
    assert bool(capsys.readouterr().err) == (verb != "compare")  # which has nothing to wait for with fits

    result.save(tmp_path / "result.kf")
    loaded = kf.load(tmp_path / "result.kf")
    for field in dataclasses.fields(result):
        if isinstance(table := getattr(result, field.name), pd.DataFrame):
            pd.testing.assert_frame_equal(getattr(loaded, field.name), table)
    assert str(loaded) == str(result)
    assert loaded.conclusion() in " ".join(str(result).split())

    figure = loaded.plot()
    figure.savefig(io.BytesIO(), dpi=30)
    plt.close(figure)
    assert all(axes.has_data() and axes.get_xlabel() for axes in figure.axes if axes.get_visible())
