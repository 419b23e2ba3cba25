"""The methods of ``compare_methods``: their citations, and their errors on real tables of known truth.

``benchmarks/accuracy/methods.py`` measures those errors, and writes them to ``error_rates.csv``.
"""

from functools import cache
from importlib import resources
from typing import NamedTuple

import pandas as pd

from sm_ei.ecological.spec import ModelSpec

# The figures are for groups with at least this share of a table's people.
LEAST_GROUP = 0.1


class Family(NamedTuple):
    kind: str  # "vote", "turnout", "transition" or "other"
    source: str


class Method(NamedTuple):
    title: str
    citation: str


FAMILIES = {
    "Race by party": Family(
        "vote",
        "the voter files of Louisiana and North Carolina, where party stands in for the secret vote",
    ),
    "Surname by party": Family("vote", "Asian, Latino and other voters in Alameda County"),
    "Turnout of the registered, by race": Family("turnout", "Georgia's voter file"),
    "Turnout of the registered, by age or party": Family(
        "turnout", "the voter files of Maryland and North Carolina"
    ),
    "Turnout of adults or citizens": Family(
        "turnout",
        "white and Hispanic people in five counties of Washington, where the voters' ethnicity is "
        "itself estimated from names and addresses",
    ),
    "Two elections": Family("transition", "party and turnout in Union County, North Carolina"),
    "Two votes on one ballot": Family("transition", "New Zealand, Scotland and South Carolina"),
    "Census traits": Family("other", "poverty, age, housing and the like in the United States"),
}


def list_families(spec: ModelSpec) -> list[str]:
    """Return the families of a problem's kind. With no ``kind``, return all but the transitions."""
    kinds = {spec.kind} if spec.kind else {"vote", "turnout", "other"}
    if spec.transition:
        kinds = {"transition"}
    elif spec.abstain:
        kinds.add("turnout")
    return [name for name, family in FAMILIES.items() if family.kind in kinds]


@cache
def read_error_rates() -> pd.DataFrame:
    """Return, by (family, method), the number of ``tables`` and the means over them.

    ``error`` is in points. ``covered`` is the percent of 95% intervals that held the truth, and
    ``answered`` the percent of rates that the method could estimate.
    """
    with resources.files(__package__).joinpath("error_rates.csv").open("rb") as file:
        return pd.read_csv(file, index_col=["family", "method"]).sort_index()


METHODS = {
    "contextual": Method(
        "The contextual model",
        "This software's own, described in its manual. It builds on Firebaugh, G. (1978). A rule for "
        "inferring individual-level relationships from aggregate data. American Sociological Review "
        "43(4), 557–572.",
    ),
    "rosen": Method(
        "Rosen's R×C model",
        "Rosen, O., Jiang, W., King, G. and Tanner, M. A. (2001). Bayesian and frequentist inference "
        "for ecological inference: the R×C case. Statistica Neerlandica 55(2), 134–156.",
    ),
    "iterative": Method(
        "King's model, iterated",
        "King, G. (1997). A Solution to the Ecological Inference Problem. Princeton University Press.",
    ),
    "goodman": Method(
        "Goodman's regression",
        "Goodman, L. A. (1953). Ecological regressions and behavior of individuals. American "
        "Sociological Review 18(6), 663–664.",
    ),
    "homogeneous": Method(
        "Homogeneous units",
        "Grofman, B., Handley, L. and Niemi, R. G. (1992). Minority Representation and the Quest for "
        "Voting Equality. Cambridge University Press.",
    ),
}
