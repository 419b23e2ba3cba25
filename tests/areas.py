"""Simulated elections in areas whose rates differ, with every unit's true table."""

import numpy as np
import pandas as pd
from scipy import special

FORMULA = "a + b ~ black"


def simulate_areas(
    seed, shared_sd=0.0, group_sd=0.0, black_logit=-1.0, area_count=12, units_per_area=12
):
    """Return a table with the columns ``area`` and ``{a,b}_{black,rest}``, the true votes.

    Each area shifts the logits of turnout and support: both groups' alike with ``shared_sd``, and
    each group's independently with ``group_sd``. Each unit adds a smaller error of its own.
    """
    rng, unit_count = np.random.default_rng(seed), area_count * units_per_area
    area = np.repeat(np.arange(area_count), units_per_area)
    total = rng.lognormal(6.7, 0.4, unit_count).astype(int)
    logits = rng.normal(black_logit, 0.7, area_count)[area] + rng.normal(0, 1.2, unit_count)
    black = rng.binomial(total, special.expit(logits))
    people = np.column_stack([black, total - black])

    def draw_rates(mean_rates, scale):
        shifts = rng.normal(0, shared_sd, (area_count, 1)) + rng.normal(
            0, group_sd, (area_count, 2)
        )
        errors = shifts[area] + rng.normal(0, 0.15, people.shape)
        return special.expit(special.logit(mean_rates) + scale * errors)

    voters = rng.binomial(people, draw_rates([0.45, 0.6], 0.5))
    votes = rng.binomial(voters, draw_rates([0.9, 0.28], 1.0))
    data = pd.DataFrame({"area": area, "people": total, "black": black})
    data[["a_black", "a_rest"]], data[["b_black", "b_rest"]] = votes, voters - votes
    return data.assign(a=votes.sum(axis=1), b=(voters - votes).sum(axis=1))


def compute_area_truth(data, share=0.5):
    """Return each area's true break-even share, and the vote for ``a`` at the group's ``share``."""
    sums = data.groupby("area").sum()
    group_rates = sums[["a_black", "b_black"]].to_numpy().T / sums["black"].to_numpy()
    other_rates = sums[["a_rest", "b_rest"]].to_numpy().T / sums.eval("people - black").to_numpy()
    group_lead, other_lead = group_rates[0] - group_rates[1], other_rates[0] - other_rates[1]
    crossing = np.where(group_lead > 0, other_lead / (other_lead - group_lead), np.inf)
    votes = share * group_rates + (1 - share) * other_rates
    columns = {
        "needed": np.where(other_lead > 0, 0, crossing),
        "vote": votes[0] / votes.sum(axis=0),
    }
    return pd.DataFrame(columns, sums.index)
