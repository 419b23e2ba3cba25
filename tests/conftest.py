import os
from pathlib import Path

import hypothesis
import matplotlib
import pytest
import statsmodels.formula.api as smf

import sm_ei

matplotlib.use("Agg")
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session")
def external_data_directory():
    """The directory of other people's data, which is not part of this repository."""
    directory = os.environ.get("SM_EI_OUTSIDE_DATA")
    if not directory:
        pytest.skip("SM_EI_OUTSIDE_DATA is not set")
    return Path(directory)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture(scope="session")
def overseas():
    return sm_ei.datasets.load_florida_overseas()


@pytest.fixture(scope="session")
def overseas_fit(overseas):
    return smf.ei("gore ~ invalid", overseas, total="ballots", model="king").fit(rng=0)
