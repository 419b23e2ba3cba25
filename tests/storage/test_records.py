"""The dataclass codec."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from sm_ei.storage.records import as_state, from_state
from sm_ei.storage.unpickling import loads_data


@dataclass(frozen=True)
class Leaf:
    value: int = 0


@dataclass(frozen=True)
class Tree:
    required: Leaf
    items: list[Leaf]
    pair: tuple[Leaf | None, int]
    mapping: dict[str, int]
    optional: tuple[Leaf, ...] | None = None


@pytest.mark.parametrize("optional", [None, (), (Leaf(4), Leaf(5))])
def test_nested_dataclasses_round_trip_as_builtins(optional):
    tree = Tree(Leaf(1), [Leaf(2)], (Leaf(3), 7), {"value": 8}, optional)
    state = loads_data(pickle.dumps(as_state(tree)), {})
    assert state["items"] == [{"value": 2}]
    assert from_state(Tree, state) == tree


def test_from_state_uses_defaults_for_missing_fields():
    state = {"required": {}, "items": [], "pair": (None, 1), "mapping": {}}
    assert from_state(Tree, state) == Tree(Leaf(), [], (None, 1), {})


def test_as_state_does_not_copy_arrays():
    array = np.arange(3)
    assert as_state(Leaf(array))["value"] is array
