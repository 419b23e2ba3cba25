"""A user's subclass, and attributes that a user adds, survive copying and saving."""

import copy
import pickle
from pathlib import Path

import pytest

import sm_ei
from sm_ei.data.table import Table
from sm_ei.storage import Saveable
from sm_ei.storage.moved_modules import load_user_pickle
from tests.cases import make_clean_table
from tests.notices import expect_warning

TABLE = make_clean_table(30)
SUBCLASS_FIXTURE_DIRECTORY = Path(__file__).with_name("subclass_fixtures")


class LabelledModel(sm_ei.EcologicalInference):
    def __init__(self, data, label):
        self.label = label
        super().__init__(data["t"], data["a"], data["n"])

    def fit(self, rng=None):
        results = super().fit(draws=0, rng=rng)
        results.label = self.label
        return results


class RobustBoxCox(sm_ei.BoxCoxScaledOLS):
    def fit(self, rng=None):
        return super().fit("HC1", rng=rng)


class FlatPrior(sm_ei.KingPrior):
    def log_density(self, working):
        value, gradient = super().log_density(working)
        return value / 10, gradient / 10


@pytest.mark.slow
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_copy_preserves_subclass_and_attributes(clone):
    model = clone(LabelledModel(TABLE, "mine"))
    assert type(model) is LabelledModel and model.fit().label == "mine"
    results = clone(model.fit())
    assert type(results.model) is LabelledModel and results.label == "mine"
    flat = sm_ei.ei("t ~ a", TABLE, "n", prior=FlatPrior())
    assert type(clone(flat).prior) is FlatPrior
    assert clone(flat).fit(0).params.equals(flat.fit(0).params)


def test_fit_many_calls_subclass_fit(tmp_path):
    class LocalBoxCox(sm_ei.BoxCoxScaledOLS):
        def fit(self, rng=None):
            return super().fit("HC3", rng=rng)

    sm_ei.fit_many({"a": sm_ei.boxcox_ols("t ~ z", TABLE, "n")}, rng=0, folder=tmp_path)
    models = {"a": LocalBoxCox.from_formula("t ~ z", TABLE, "n"), "b": LabelledModel(TABLE, "mine")}
    fits = sm_ei.fit_many(models, n_jobs=2, rng=0, folder=tmp_path)
    assert fits["a"].cov_type == "HC3" and type(fits["a"].model) is LocalBoxCox
    assert fits["b"].label == "mine" and fits["b"].posterior.totals.size == 1


def test_select_and_remove_data_preserve_extensions():
    results = RobustBoxCox.from_formula("t ~ z + income", TABLE, "n").select()
    assert results.cov_type == "HC1" and type(results.model) is RobustBoxCox
    results.label = "mine"
    results.remove_data()
    assert results.label == "mine"


def test_load_restores_subclass_only_if_trusted(tmp_path):
    results = LabelledModel(TABLE, "mine").fit()
    results.save(tmp_path / "fit.pkl")
    assert type(sm_ei.load(tmp_path / "fit.pkl", trusted=True).model) is LabelledModel
    with expect_warning("extension_not_loaded"):
        untrusted = sm_ei.load(tmp_path / "fit.pkl")
    assert type(untrusted.model) is sm_ei.EcologicalInference and untrusted.label == "mine"
    assert untrusted.estimates().equals(results.estimates())


def test_load_restores_subclass_of_moved_fits():
    fits = sm_ei.load(SUBCLASS_FIXTURE_DIRECTORY / "format_7_fits.pkl", trusted=True)
    assert type(fits).__name__ == "CustomFits" and isinstance(fits, sm_ei.Fits)
    assert fits.label == "mine" and list(fits) == ["a"]
    assert fits.table_class is Table and fits.saveable_class is Saveable
    assert fits.batch_module.Fits is sm_ei.Fits


def test_load_restores_subclass_of_moved_screen():
    results = sm_ei.load(SUBCLASS_FIXTURE_DIRECTORY / "format_7_screen.pkl", trusted=True)
    assert type(results.model).__name__ == "CustomScreen" and isinstance(
        results.model, sm_ei.Screen
    )
    assert results.model.results_class is sm_ei.ScreenResults
    assert len(results.outlier_test()) == 16


def test_load_omits_subclass_of_moved_class_unless_trusted():
    with expect_warning("extension_not_loaded"):
        fits = sm_ei.load(SUBCLASS_FIXTURE_DIRECTORY / "format_7_fits.pkl")
    assert type(fits) is sm_ei.Fits


def test_load_user_pickle_finds_a_public_class_under_any_old_path():
    assert load_user_pickle(b"csm_ei.ecological.king.posterior\nKingPrior\n.") is sm_ei.KingPrior
