"""Numerical building blocks: arrays in, arrays out."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
