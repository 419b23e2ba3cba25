"""A design's terms in the form that statsmodels reads, and comparisons of a term's levels."""

import builtins
from collections.abc import Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
from patsy.desc import Term
from patsy.user_util import LookupFactor
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.contrast import MultiCompResult, t_test_multi

from sm_ei.data import formulas
from sm_ei.data.design import Design
from sm_ei.exceptions import DataError
from sm_ei.numerics import Array


class TermSpecification:
    """A design's terms, as ``anova_lm`` reads them under either of statsmodels' formula engines."""

    def __init__(self, design: Design) -> None:
        self._design = design
        self.column_names, self.design_info, self.model_spec = design.names, self, self
        self.term_name_slices = self.term_slices = {
            _Term(name): slice(*columns) for name, columns in design.terms.items()
        }
        self.terms = list(self.term_slices)
        self.term_names = list(map(str, self.terms))

    def get_slice(self, term: object) -> builtins.slice:
        return next(columns for name, columns in self.term_slices.items() if name == term)

    slice = get_slice  # patsy's name for it

    @cached_property
    def _codings(self) -> dict[str, tuple[list[Any], Array, Any]]:
        """The levels, the contrast matrix and the column slice of each categorical main effect."""
        info, codings = self._design.info, {}
        assert info.term_codings is not None and info.factor_infos is not None
        for term, subterms in info.term_codings.items():
            if len(term.factors) == 1 and subterms[0].contrast_matrices:
                ((factor, coding),) = subterms[0].contrast_matrices.items()
                levels = list(info.factor_infos[factor].categories)
                codings[formulas.unquote(term.name())] = levels, coding.matrix, info.slice(term)
        return codings

    def __getstate__(self) -> dict[str, Any]:
        # patsy's DesignInfo cannot be pickled.
        return vars(self) | {"_codings": self._codings, "_design": None}

    def compare_levels(
        self,
        results: LikelihoodModelResults,
        term: str,
        method: str,
        alpha: float,
        labels: Sequence[str] | None,
    ) -> MultiCompResult:
        """Replace statsmodels' ``t_test_pairwise``, which reads a formula engine's internals."""
        if formulas.unquote(term) not in self._codings:
            raise DataError(f"{term!r} is not among the categorical terms {list(self._codings)}.")
        levels, coding, columns = self._codings[formulas.unquote(term)]
        if labels is not None and len(labels) != len(levels):
            raise ValueError(f"factor_labels must have one label for each of {levels}.")
        levels = levels if labels is None else list(labels)
        pairs = list(combinations(range(len(levels)), 2))
        names = [f"{levels[second]}-{levels[first]}" for first, second in pairs]
        contrasts = np.zeros((len(pairs), len(results.params)))
        contrasts[:, columns] = [coding[second] - coding[first] for first, second in pairs]
        frame = t_test_multi(results, contrasts, method, alpha, contrast_names=names)
        return MultiCompResult(
            result_frame=frame,
            contrasts=contrasts,
            term=term,
            contrast_labels=names,
            term_encoding_matrix=coding,
        )


class _Term(Term):
    """A patsy term that also equals its name, and the formulaic term of that name."""

    __hash__ = Term.__hash__

    def __init__(self, name: str) -> None:
        parts = [] if name == "Intercept" else formulas.split(name, ":")
        super().__init__(map(LookupFactor, parts))

    def __eq__(self, other: object) -> bool:
        name = other.name() if isinstance(other, Term) else str(other)
        return self.name() == {"1": "Intercept"}.get(name, name)

    def __str__(self) -> str:
        return self.name()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Term, (self.name(),)
