"""One clean table, and every model and entry point that the shared tests run on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

import sm_ei


def make_clean_table(units=60, seed=5):
    """Counts of two groups (a, b) and two outcomes (t, u) that leave a rest on each side."""
    rng = np.random.default_rng(seed)
    n = rng.integers(400, 3000, units)
    z = rng.normal(size=units)
    groups = np.array([rng.multinomial(size, rng.dirichlet([1.5, 1, 1.5])) for size in n])
    rates = np.array([[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.2, 0.3, 0.5]])
    outcomes = np.array(
        [
            sum(
                rng.multinomial(size, rng.dirichlet(30 * row * [np.exp(0.2 * shift), 1, 1]))
                for size, row in zip(sizes, rates, strict=True)
            )
            for sizes, shift in zip(groups, z, strict=True)
        ]
    )
    columns = {
        "n": n,
        "a": groups[:, 0],
        "b": groups[:, 1],
        "t": outcomes[:, 0],
        "u": outcomes[:, 1],
    }
    others = {
        "z": z,
        "one": 1.0,
        "income": np.rint(rng.lognormal(10, 0.3, units)).astype(int),
        "region": rng.choice(["north", "south", "west"], units),
    }
    return pd.DataFrame(columns | others, [f"p{k}" for k in range(units)])


@dataclass(frozen=True)
class Case:
    """``template`` is the formula with {} for the covariates, if the entry point takes any."""

    verb: Callable
    template: str
    from_arrays: Callable | None = None
    ecological: bool = True

    @property
    def is_model(self):
        return self.from_arrays is not None

    def build(self, data, covariates="z", total="n", rename=None, **options):
        formula = self.template.format(covariates)
        for old, new in (rename or {}).items():
            formula = " ".join(new if word == old else word for word in formula.split())
        options.setdefault("eval_env", {"np": np})
        return self.verb(formula, data, total=total, **options)

    def fit(self, model, draws=200):
        return model.fit(draws, rng=0) if self.ecological else model.fit()

    def numbers(self, built):
        """What a user would read off: these must not change with the form of the table."""
        if not self.is_model:
            return built.to_numpy().ravel()
        if not self.ecological:
            return np.sort(built.fit().fittedvalues.to_numpy())
        return built.fit(draws=0).estimates().to_numpy().ravel()


MODELS = {
    "king": Case(
        smf.ei,
        "t ~ a | {}",
        lambda d: sm_ei.EcologicalInference(d["t"], d["a"], d["n"], covariates=d[["z"]]),
    ),
    "contextual": Case(
        smf.ei,
        "t + u ~ a + b | {}",
        lambda d: sm_ei.EcologicalInferenceContextual(
            d[["t", "u"]], d[["a", "b"]], d["n"], covariates=d[["z"]]
        ),
    ),
    "rxc": Case(
        partial(smf.ei, model="rosen"),
        "t + u ~ a + b | {}",
        lambda d: sm_ei.EcologicalInferenceRxC(
            d[["t", "u"]], d[["a", "b"]], d["n"], covariates=d[["z"]]
        ),
    ),
    "boxcox": Case(
        smf.boxcox_ols,
        "t ~ {}",
        lambda d: sm_ei.BoxCoxScaledOLS(d["t"], d[["one", "z"]], d["n"]),
        False,
    ),
    "boxcox, fixed": Case(
        partial(smf.boxcox_ols, lmbda=0.5),
        "t ~ {}",
        lambda d: sm_ei.BoxCoxScaledOLS(d["t"], d[["one", "z"]], d["n"], 0.5),
        False,
    ),
    **{
        f"binomial, {kind}": Case(
            partial(smf.overdispersed_binomial, dispersion=kind),
            "t ~ {}",
            lambda d, kind=kind: sm_ei.OverdispersedBinomial(d["t"], d[["one", "z"]], d["n"], kind),
            False,
        )
        for kind in ("none", "pearson", "williams")
    },
}
# The iterative model has no likelihood, residuals or predictions.
ALL_MODELS = MODELS | {
    "iterative": Case(
        partial(smf.ei, model="iterative"),
        "t + u ~ a | {}",
        lambda d: sm_ei.EcologicalInferenceIterative(
            d[["t", "u"]], d["a"], d["n"], covariates=d[["z"]]
        ),
    )
}
ENTRY_POINTS = ALL_MODELS | {
    "bounds": Case(sm_ei.bounds, "t + u ~ a + b"),
    "goodman": Case(sm_ei.goodman, "t + u ~ a + b"),
    "homogeneous": Case(lambda *a, **k: sm_ei.homogeneous_units(*a, threshold=0.6, **k), "t ~ a"),
}
