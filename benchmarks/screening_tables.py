"""The real tables that the screen's benchmarks share, and clean elections simulated from them."""

import numpy as np
import pandas as pd
import patsy
from scipy import special

import sm_ei
from benchmarks.common import get_data_path

PEOPLE = "black + hisp + o65 + nocoll + rural + linc"
SMITH = "whit + lhisp + o65 + hsed + inco + pbrow"
FIRST_ROUND = ["lepen", "macron", "fillon", "melenchon", "abst"]
FRENCH = " + ".join(f"l_{name}" for name in FIRST_ROUND)


def compute_logit(count, total):
    return np.log((count + 0.5) / (total - count + 0.5))


def load_counties():
    data = pd.read_csv(get_data_path("working", "us_counties.csv"), index_col="name").dropna()
    twice = data.index.duplicated(keep=False)  # a county and a city of one name
    data.index = data.index.where(~twice, data.index + " " + data.fips.astype(str).to_numpy())
    return data.assign(
        l16=compute_logit(data.trump16, data.n16), l12=compute_logit(data.romney12, data.n12)
    )


def load_precincts():
    data = pd.read_csv(get_data_path("working", "florida_2018_precincts.csv")).dropna()
    data = data.query("n_sen > 0 and n_gov > 0").set_index(["county", "precinct"], drop=False)
    return data.rename_axis([None, None]).assign(lgov=lambda d: compute_logit(d.rep_gov, d.n_gov))


def load_carolina():
    data = pd.read_csv(get_data_path("working", "south_carolina.csv")).query("total_gov > 0")
    return data.assign(lgov=compute_logit(data.R_mcmaster, data.total_gov))


def load_communes():
    path = get_data_path("working", "france_2017_communes.csv.gz")
    data = pd.read_csv(path, dtype={"code": str, "dept": str}).set_index("commune")
    return data.assign(**{f"l_{name}": compute_logit(data[name], data.n1) for name in FIRST_ROUND})


def load_russia():
    return pd.read_csv(get_data_path("working", "russia_2011.csv.gz"))


def load_moscow():
    return load_russia().query("region == 'Город Москва'")


class ElectionSimulator:
    """A real table's sizes, covariates and regions, with counts drawn round its own regression."""

    def __init__(self, data, outcome, terms, total, regions=None, sd=0.05):
        self.data = data.assign(n=data[total])[data[total] > 0]
        self.formula, self.regions, self.sd = f"y ~ {terms}", regions, sd
        fit = sm_ei.overdispersed_binomial(
            f"{outcome} ~ {terms}", self.data, "n", measure="counts"
        ).fit()
        self.logits = np.asarray(patsy.dmatrix(terms, self.data)) @ fit.params.to_numpy()
        self.expected = fit.predict().to_numpy()

    def draw(self, noise, rng):
        count = len(self.data)
        shape = np.zeros(count) if noise == "binomial" else rng.standard_t(noise, count)
        logits = self.logits + self.sd * shape
        if self.regions and noise != "binomial":
            effects = rng.normal(size=count)[self.data[self.regions].factorize()[0]]
            logits += np.min(self.sd) * effects
        return self.data.assign(y=rng.binomial(self.data["n"].astype(int), special.expit(logits)))
