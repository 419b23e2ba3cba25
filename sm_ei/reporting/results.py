"""The kinds of result that a report takes, and uniform access to their fits."""

from typing import overload

from sm_ei.averaging.ecological import EcologicalAverage
from sm_ei.base.results import Results
from sm_ei.ecological.adjusted import AdjustedResults
from sm_ei.ecological.results import EcologicalResults
from sm_ei.ecological.table_results import TableResults
from sm_ei.screening.forensics.results import ForensicsResults
from sm_ei.screening.results import ScreenResults

type Reportable = TableResults | Results | ScreenResults | ForensicsResults
type EcologicalFit = EcologicalResults | EcologicalAverage


@overload
def get_fit(results: TableResults) -> EcologicalFit: ...
@overload
def get_fit[T: Results | ScreenResults | ForensicsResults](results: T) -> T: ...
def get_fit(results: Reportable) -> Reportable:
    """Return the fit or average behind adjusted results, and any other result as it is."""
    return results.results if isinstance(results, AdjustedResults) else results


def get_reported_method(results: TableResults) -> str:
    """Return the value of ``model=`` for the model whose estimates a report gives."""
    return "contextual" if results.reported.is_calibrated else results.method
