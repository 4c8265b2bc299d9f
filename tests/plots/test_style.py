from itertools import product

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import pm_copula as pmc
from pm_copula.plots import style

# As mathtext, each of these would fail to parse.
CLASSES = ["$a^$ 5%", r"_b $\no$"]
COLUMNS = ["$x_$", r"_y $\no$"]


@pytest.fixture(scope="module")
def table():
    values = np.random.default_rng(0).normal(size=(40, 2)) + np.tile([[0], [3]], (20, 1))
    rows = [f"_${row}^$" for row in range(40)]
    return pd.DataFrame(values, rows, COLUMNS).assign(**{"$z^$": CLASSES * 20})


def test_names_are_drawn_as_written(table):
    model, regressor = pmc.MBIClassifier().fit(table, "$z^$"), pmc.MBIRegressor().fit(table, "$x_$")
    idata = model.predict(table[:2], draws=0)
    for fig, names in [
        (pmc.plot_probabilities(idata), [*CLASSES, "_$1^$"]),
        (pmc.plot_confusion(idata), CLASSES),
        (pmc.plot_calibration(idata, label=CLASSES[1]), CLASSES[1:]),
        (pmc.plot_target_density(regressor.predict(table[:1], draws=0)), ["_$0^$"]),
        (pmc.plot_explanation(model.explain(table[:1])), CLASSES + COLUMNS),
        (pmc.plot_confidence(dict.fromkeys(CLASSES, model.confidence(table))), CLASSES),
        (pmc.plot_separation(model, draws=10), CLASSES),
        (pmc.plot_decision_regions(model, table, resolution=9), CLASSES + COLUMNS),
        (pmc.plot_decision_regions(regressor, table, resolution=3), CLASSES + COLUMNS),
        (pmc.plot_marginals(model, table), CLASSES + COLUMNS),
        (pmc.plot_synthetic(table, table), CLASSES + COLUMNS),
    ]:
        fig.draw_without_rendering()
        for name in names:
            found = [text for text in fig.findobj(Text) if name in text.get_text()]
            assert found
            assert not any(text.get_parse_math() for text in found)


def test_no_two_series_look_alike():
    for look in (style.point_style, style.line_style):
        assert len({tuple(look(k).values()) for k in range(style.MAX_STYLES)}) == style.MAX_STYLES
    assert len({style.point_style(k)["marker"] for k in range(10)}) == 10


def test_shortened_names_stay_distinct():
    filler = "x" * 30
    names = [f"{filler} left {filler}", f"{filler} right {filler}"]
    left, right = style.shown_apart(names, 20)
    assert "left" in left and "right" in right and len(left) == 20
    names = [filler.join(parts) + filler for parts in product("ab", repeat=3)]
    assert len(set(style.shown_apart(names * 2, 20))) == len(names)


def test_long_names_stay_inside_the_figure_and_leave_room(table):
    table = table.assign(**{"$z^$": [f"{'long ' * 9}{k % 4}" for k in range(40)]})
    model = pmc.MBIClassifier().fit(table, "$z^$")
    for fig in [
        pmc.plot_explanation(model.explain(table[:1])),
        pmc.plot_separation(model, draws=10),
        pmc.plot_decision_regions(model, table, resolution=9),
        pmc.plot_marginals(model, table, features=COLUMNS[0]),
    ]:
        fig.draw_without_rendering()
        drawn = fig.get_tightbbox()
        assert drawn.x0 >= 0 and drawn.x1 <= fig.get_figwidth()
        for text in (fig.axes[0].title, *fig.legends):
            assert 0 <= text.get_window_extent().x0 <= text.get_window_extent().x1 <= fig.bbox.x1
        assert fig.axes[0].get_position().width * fig.get_figwidth() > 3.5


def test_many_long_class_names_leave_room_for_the_plot():
    X = np.random.default_rng(0).normal(size=(360, 2))
    y = [f"{'very ' * 30}long {k % 120:03}" for k in range(360)]
    model = pmc.MBIClassifier().fit(X, y)
    fig = pmc.plot_confusion(model.predict(X, draws=0), y)
    fig.draw_without_rendering()
    names = [text.get_text() for text in fig.axes[0].get_yticklabels()]
    assert len(set(names)) == 30
    assert names[1].endswith("004")
    assert fig.axes[0].get_position().width > 0.4
    for plot in (pmc.plot_separation, pmc.plot_decision_regions):
        with pytest.raises(ValueError, match="120 classes"):
            plot(model)
