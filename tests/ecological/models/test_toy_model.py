"""A complete new model in one file: each unit's 2×2 table is uniform between its bounds."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

import sm_ei
from sm_ei.ecological.model import EcologicalModel
from sm_ei.ecological.models.backend import Backend
from sm_ei.ecological.record import EcologicalRecord
from sm_ei.numerics import Array
from tests.notices import expect_warning


@dataclass
class UniformSampler:
    """A ``UnitSampler``. It draws the first cell, and the margins determine the other three."""

    bounds: tuple[Array, Array]
    size: int
    expected: bool

    def draw(self, units: slice, rng: np.random.Generator) -> Array:
        lower, upper = (bound[units, :1, :1, None] for bound in self.bounds)
        fractions = 0.5 if self.expected else rng.random((len(lower), 1, 1, self.size))
        return lower + (upper - lower) * fractions


class UniformBackend(Backend):
    def list_param_names(self) -> list[str]:
        if self.problem.margins.shape != (2, 2):
            raise sm_ei.DataError("The uniform model needs a 2×2 table.")
        return []

    def estimate(self, draws: int, seed: int) -> EcologicalRecord:
        working = np.empty((draws, 0)) if draws else None
        totals = self.build_unit_draws(working, np.empty(0), seed).totals()
        return EcologicalRecord(seed=seed, totals=totals, working=working)

    def build_unit_sampler(self, working: Array, expected: bool) -> UniformSampler:
        return UniformSampler(self.problem.margins.ordered.bounds(), len(working), expected)


class UniformModel(EcologicalModel):
    _backend_class = UniformBackend


def test_toy_model_supports_tables_plots_reports_and_saving(overseas, tmp_path):
    model = sm_ei.ei("gore ~ invalid", overseas, "ballots", model=UniformModel)
    results = sm_ei.fit_many({"toy": model}, rng=0)["toy"]
    for table in (results.estimates(), results.estimates(units=["Duval", "Escambia"])):
        midpoint = table.eval("(bound_lower + bound_upper) / 2")
        np.testing.assert_allclose(table["estimate"], midpoint, atol=0.02)
    np.testing.assert_allclose(
        model.fit(0).estimates()["estimate"], results.estimates()["estimate"], atol=0.02
    )
    assert "do not depend" not in results.answer_note.message
    assert results.polarization("invalid", "rest").shape == (2, 13)
    assert results.plot_tomography().axes[0].has_data()
    assert "the rate of gore was" in sm_ei.report(results, tmp_path / "report.html").read_text(
        "utf-8"
    )
    assert pickle.loads(pickle.dumps(results)).unit_estimates().equals(results.unit_estimates())
    results.save(tmp_path / "fit.pkl")
    with expect_warning("extension_not_loaded"):
        assert str(sm_ei.load(tmp_path / "fit.pkl").summary()) == str(results.summary())
    with pytest.raises(ValueError, match="likelihood"):
        sm_ei.bma([results])
