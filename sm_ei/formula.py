"""statsmodels' formula functions and ours, for ``import sm_ei.formula as smf``."""

from typing import Any as _Any

import statsmodels.formula.api as _statsmodels
from statsmodels.formula.api import *  # noqa: F403

from sm_ei.api import boxcox_ols as boxcox_ols
from sm_ei.api import ei as ei
from sm_ei.api import overdispersed_binomial as overdispersed_binomial

vars(_statsmodels).update(
    ei=ei, boxcox_ols=boxcox_ols, overdispersed_binomial=overdispersed_binomial
)


def __getattr__(name: str) -> _Any:
    """Forward any other public name to the installed ``statsmodels.formula.api``."""
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(_statsmodels, name)
