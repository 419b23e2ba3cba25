"""Wrote the files in this directory. It runs only under release 0.6.0, whose modules have moved.

The subclasses have no methods, so that the files hold no bytecode and load under any Python.
"""

from pathlib import Path

from sm_ei.tables.table import Table
from sm_ei.workflow import batch

import sm_ei
from sm_ei.saved import Saveable

DATA = sm_ei.datasets.load_florida_2000()[:16]


class CustomFits(sm_ei.Fits):
    table_class = Table
    saveable_class = Saveable
    batch_module = batch


class CustomScreen(sm_ei.Screen):
    results_class = sm_ei.ScreenResults


fits = CustomFits({"a": sm_ei.boxcox_ols("buchanan ~ lhisp", DATA, "n").fit(rng=0)}, {}, 0)
fits.label = "mine"
fits.save(Path(__file__).with_name("format_7_fits.pkl"))
screen = CustomScreen("buchanan ~ lhisp", DATA, "n").fit()
screen.save(Path(__file__).with_name("format_7_screen.pkl"))
