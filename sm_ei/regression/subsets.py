"""Least squares for subsets of the terms, by sweeping the fit of all of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from sm_ei.numerics import Array

# Takes residual sums of squares and numbers of columns; must increase with both.
Criterion = Callable[[Array, Array], Array]

_BEAM_WIDTH, _MAX_BATCH_SIZE = 64, 4096


@dataclass(frozen=True)
class Term:
    """A term's columns, its bit in a subset's mask, and the bits of the interactions that need it."""

    columns: range
    bit: int
    needed_by: int


@dataclass(frozen=True)
class Nodes:
    """Search nodes. Each tableau is [[(XᵀX)⁻¹, β], [βᵀ, −RSS]] for the undecided columns."""

    tableaux: Array
    term_bits: Array  # bit mask of the included terms
    size: Array  # number of included columns

    def __len__(self) -> int:
        return len(self.term_bits)

    def __getitem__(self, indices: Array | slice) -> Nodes:
        # Inheriting this from UnitArrays would slow the search by a quarter.
        return Nodes(self.tableaux[indices], self.term_bits[indices], self.size[indices])

    @property
    def rss(self) -> Array:
        """The RSS with every undecided term included: a lower bound for all descendants."""
        return -self.tableaux[:, -1, -1]

    def expand(self, term: Term) -> Nodes:
        """Return the children that include and that exclude the first undecided ``term``."""
        width, removable = len(term.columns), self[self.term_bits & term.needed_by == 0]
        swept = removable.tableaux
        for _ in range(width):
            pivot = swept[:, 1:, :1]
            swept = swept[:, 1:, 1:] - pivot * (pivot / swept[:, :1, :1]).swapaxes(1, 2)
        return Nodes(
            np.concatenate([self.tableaux[:, width:, width:], swept]),
            np.concatenate([self.term_bits | term.bit, removable.term_bits]),
            np.concatenate([self.size + width, removable.size]),
        )


def _build_root(inverse_gram: Array, params: Array, rss: float, terms: list[Term]) -> Nodes:
    columns = [column for term in terms for column in term.columns]
    tableau = np.block([[inverse_gram, params[:, None]], [params, -rss]])
    order = [*columns, len(params)]
    forced_count = len(params) - len(columns)
    return Nodes(tableau[np.ix_(order, order)][None], np.array([0]), np.array([forced_count]))


def enumerate_subsets(inverse_gram: Array, params: Array, rss: float, terms: list[Term]) -> Nodes:
    """Return all subsets of ``terms``, in an order that depends only on ``terms``."""
    terms = sorted(terms, key=lambda term: term.needed_by.bit_count())
    nodes = _build_root(inverse_gram, params, rss, terms)
    for term in terms:
        nodes = nodes.expand(term)
    return nodes


def find_best_subsets(
    inverse_gram: Array,
    params: Array,
    rss: float,
    terms: list[Term],
    criterion: Criterion,
    count: int,
) -> Nodes:
    """Return the ``count`` best subsets of ``terms``, by branch and bound. Other columns stay in.

    A beam search supplies the initial bound. The result is exact.
    """

    def get_priority(term: Term) -> tuple[int, float]:
        block = np.ix_(term.columns, term.columns)
        coefficients = params[term.columns]
        rss_increase = coefficients @ np.linalg.solve(inverse_gram[block], coefficients)
        return term.needed_by.bit_count(), -float(rss_increase)

    # Interactions come before their parts; after that, deciding strong terms first prunes soonest.
    terms = sorted(terms, key=get_priority)
    root = _build_root(inverse_gram, params, rss, terms)

    def select_best(nodes: Nodes, max_count: int) -> Nodes:
        return nodes[np.argsort(criterion(nodes.rss, nodes.size), kind="stable")[:max_count]]

    beam = root
    for term in terms:
        beam = select_best(beam.expand(term), _BEAM_WIDTH)
    bound = criterion(beam.rss, beam.size)[:count].max()
    bound += 1e-9 * (1 + abs(bound))

    def iter_leaves(nodes: Nodes, depth: int) -> Iterator[Nodes]:
        if depth == len(terms):
            yield nodes
            return
        nodes = nodes.expand(terms[depth])
        nodes = nodes[criterion(nodes.rss, nodes.size) <= bound]
        for start in range(0, len(nodes), _MAX_BATCH_SIZE):
            yield from iter_leaves(nodes[start : start + _MAX_BATCH_SIZE], depth + 1)

    leaves = [vars(batch).values() for batch in iter_leaves(root, 0)]
    return select_best(Nodes(*map(np.concatenate, zip(*leaves, strict=True))), count)
