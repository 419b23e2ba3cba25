"""Row selection for dataclasses of per-unit arrays."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from sm_ei.numerics import Array


@dataclass(frozen=True)
class UnitArrays:
    """A dataclass whose arrays, and those of any nested ``UnitArrays``, have units on axis 0."""

    def __len__(self) -> int:
        return next(len(value) for value in vars(self).values() if isinstance(value, np.ndarray))

    def __getitem__(self, indices: Array | slice) -> Self:
        """Return a copy with only the units at ``indices``. Other fields are shared."""
        subsets = {}
        for field in fields(self):
            if isinstance(value := getattr(self, field.name), np.ndarray | UnitArrays):
                subsets[field.name] = value[indices]
        return replace(self, **subsets)
