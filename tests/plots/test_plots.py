import io

import numpy as np
import pytest

from torchmlpr import GPRegressor, InputError, plots


def test_the_band_is_the_models_interval(wave):
    model = GPRegressor().fit(*wave)
    axes = plots.fit(model).axes[0]
    x, mean = axes.lines[0].get_data()
    np.testing.assert_allclose(mean, model.predict(x).mean)
    assert axes.collections[-1].get_paths()[0].vertices[:, 1].max() == pytest.approx(
        model.predict(x).interval().upper.max()
    )


def test_relevance_puts_the_idle_column_last(surface):
    model = GPRegressor().fit(*surface)
    assert plots.relevance(model).axes[0].get_yticklabels()[0].get_text() == "x2"
    with pytest.raises(InputError, match="one input"):
        plots.fit(model)


def test_labels_are_the_users_names_and_never_formulas(table):
    x = table.drop(columns="growth").rename(columns={"dose": "$\\nope$"}).replace({"west": "$^$"})
    figure = plots.effects(GPRegressor().fit(x, table.growth))
    figure.savefig(io.BytesIO())
    assert {axes.get_xlabel() for axes in figure.axes} == {"\\$\\nope\\$", "day", "site"}


def test_calibration_counts_the_rows_inside_each_interval(wave):
    loo = GPRegressor().fit(*wave).loo()
    lower, upper = (end.numpy() for end in loo.interval(0.5))
    assert plots.calibration(loo, wave[1]).axes[0].lines[-1].get_ydata()[50] == np.mean(
        (lower < wave[1]) & (wave[1] < upper)
    )
