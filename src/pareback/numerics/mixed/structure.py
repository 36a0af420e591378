"""How the random effects are numbered, and how free parameters give their covariance.

A *column* is an intercept or a slope that varies by one *grouping*, and has an *effect* for each of its levels. The
columns of one *term* are correlated. The grouping with the most effects *leads*: its levels share no rows, so they are
eliminated one by one. The other effects, the *rest*, then fall into dense blocks that nothing connects. Crossed
groupings give one large block, and nested ones a small block for each outermost group.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

from pareback.core.arrays import FloatArray, IntArray

#: A combination of a term's columns is zero if its mean square is below this share of theirs.
_VANISHING = 1e-14


class Blocks(NamedTuple):
    """All the dense blocks of one size. They lie in a flat array, row after row."""

    effects: slice
    cells: slice
    size: int


class Structure:
    """`levels` is (rows, groupings), with any codes. `columns` is (rows, d), each with a `grouping` and `term`.

    `weights` are typical of the rows' curvature. They only set the parameters' scale.
    """

    def __init__(
        self, levels: IntArray, columns: FloatArray, grouping: IntArray, term: IntArray, weights: FloatArray
    ) -> None:
        codes, found = zip(*(np.unique(each, return_inverse=True) for each in levels.T), strict=True)
        self.d, self.term, counts = len(term), term, np.array([len(each) for each in codes])
        #: Each term's columns are made orthonormal. This turns their effects into those of the columns as given.
        self.to_original = _whitening(columns, term, weights / weights.sum())
        self.values = columns @ self.to_original
        self._scale = np.sqrt(counts[grouping] / weights.sum())[:, None]
        self._free = np.nonzero(np.tril(term[:, None] == term))
        self._number(np.array(found), counts, grouping)
        rows = np.arange(0, self.index.size + 1, self.d)
        self.Z = scipy.sparse.csr_array((self.values.ravel(), self.index.ravel(), rows), (len(levels), self.size))
        self.Zt = self.Z.T.tocsr()

    def _number(self, levels: IntArray, counts: IntArray, grouping: IntArray) -> None:
        """Order the effects: the leading ones level by level, and then the rest block by block, smallest first."""
        widths, members = np.bincount(grouping), grouping.argsort(kind="stable")
        lead, firsts, offsets = int((counts * widths).argmax()), widths.cumsum() - widths, counts.cumsum() - counts
        # A node is one level of one grouping.
        nodes, owner = levels + offsets[:, None], np.arange(len(counts)).repeat(counts)
        block = _components(nodes, lead) * (in_rest := owner != lead)
        block_size = np.bincount(block, widths[owner] * in_rest).astype(np.intp)[block] * in_rest
        node_of = (order := np.lexsort((block, block_size))).repeat(widths[owner[order]])
        begin, place = np.unique(node_of, return_index=True)[1], members.argsort() - firsts[grouping]
        self.size, self.leading, self.n_leading = len(node_of), grouping == lead, int(counts[lead] * widths[lead])
        #: Each row's effect in each column, (rows, d); and each column's effects, level by level.
        self.index = begin[nodes[grouping].T] + place
        self.effects = [begin[owner == each] + at for each, at in zip(grouping, place, strict=True)]
        position, width = np.arange(self.size) - begin[node_of], widths[owner[node_of]]
        #: The column of each effect.
        self.column = members[firsts[owner[node_of]] + position]
        # Λ has few entries in a row. These are the effects that they multiply, and their places in the d × d matrix.
        shifts = np.arange(widths.max())[:, None]
        self._partner = begin[node_of] + (position + shifts) % width
        self._entry = np.where(shifts < width, self.column * self.d + self.column[self._partner], self.d**2)
        sizes = block_size[node_of[self.n_leading :]]
        row_starts, self.n_cells = sizes.cumsum() - sizes, int(sizes.sum())
        self.blocks = []
        #: With the rest numbered from 0, entry (j, k) of the dense blocks is cell `row_places[j] + k`.
        self.row_places = row_starts - np.arange(len(sizes))
        for size, at, count in np.transpose(np.unique(sizes, return_index=True, return_counts=True)).tolist():
            self.row_places[at : at + count] += np.arange(count) % size
            first, cell = self.n_leading + at, int(row_starts[at])
            self.blocks.append(Blocks(slice(first, first + count), slice(cell, cell + count * size), size))

    @cached_property
    def crossings(self) -> tuple[IntArray, IntArray, IntArray]:
        """Where ZᵀWZ joins a leading effect to one of the rest, as the `indices` and `indptr` of a CSR matrix.

        The third array says which entries each row adds to: (rows, leading columns, other columns).
        """
        n_rest = self.size - self.n_leading
        keys = self.index[:, self.leading, None] * n_rest + self.index[:, None, ~self.leading] - self.n_leading
        distinct, entries = np.unique(keys, return_inverse=True)
        return distinct % n_rest, distinct.searchsorted(np.arange(self.n_leading + 1) * n_rest), entries

    @cached_property
    def pairs(self) -> IntArray:
        """The cells of the dense blocks that each row adds to: (rows, other columns, other columns)."""
        rest = self.index[:, ~self.leading] - self.n_leading
        return np.asarray(self.row_places[rest][:, :, None] + rest[:, None])

    def times(self, matrix: FloatArray, vectors: FloatArray, effects: slice = slice(0, None)) -> FloatArray:
        """Multiply each level's part of `vectors`, (effects, k), by a d × d matrix."""
        factors = np.append(matrix, 0.0)[self._entry[:, effects, None]]
        product: FloatArray = factors[0] * vectors
        for factor, partner in zip(factors[1:], self._partner[1:, effects], strict=True):
            product += factor * vectors[partner - effects.start]
        return product

    def outer(self, left: FloatArray, right: FloatArray, effects: slice = slice(0, None)) -> FloatArray:
        """The sum over the levels of `left @ right.T`, as a d × d matrix. It is the adjoint of `times`."""
        others = (right[partner - effects.start] for partner in self._partner[1:, effects])
        products = np.concatenate([np.vecdot(left, each) for each in (right, *others)])
        sums = np.bincount(self._entry[:, effects].ravel(), products, self.d**2 + 1)
        return np.asarray(sums[:-1], dtype=float).reshape(self.d, self.d)

    @property
    def n_parameters(self) -> int:
        return len(self._free[0])

    def cold(self, deviation: float = 1.0) -> FloatArray:
        """The parameters at which Λ is `deviation` times the identity."""
        return np.diag(np.arcsinh(deviation / self._scale[:, 0]))[self._free]

    def root(self, parameters: FloatArray) -> tuple[FloatArray, Callable[[FloatArray], FloatArray]]:
        """One level's Λ for all groupings, d × d; and what turns a gradient by Λ into one by the parameters.

        The parameters are the entries of a symmetric Φ, and Λ is the matrix function sinh(Φ), scaled by the groups'
        size. Every Φ is allowed, and a variance of zero is an ordinary minimum. The deviance is nearly quadratic in
        Φ, since sinh is linear for small variances and exponential for large ones.
        """
        scale = self._scale
        if self.n_parameters == self.d:
            slopes = scale[:, 0] * np.cosh(parameters)
            return scale * np.diag(np.sinh(parameters)), lambda by_root: by_root.diagonal() * slopes
        values, axes = self.axes(parameters)

        def pull_back(by_root: FloatArray) -> FloatArray:
            # The derivative of a matrix function scales each entry, on its axes, by a divided difference.
            half = np.abs(values[:, None] - values) / 2 + 1e-100
            divided = np.cosh((values[:, None] + values) / 2) * np.sinh(half) / half
            by_matrix = axes @ (axes.T @ (scale * by_root) @ axes * divided) @ axes.T
            return np.asarray((by_matrix + np.tril(by_matrix.T, -1))[self._free])

        return scale * (axes * np.sinh(values)) @ axes.T, pull_back

    def axes(self, parameters: FloatArray) -> tuple[FloatArray, FloatArray]:
        """The eigenvalues and eigenvectors of Φ, term by term. An eigenvalue of 0 is a direction with no variance."""
        matrix, axes = np.zeros((self.d, self.d)), np.eye(self.d)
        matrix[self._free] = parameters
        values = matrix.diagonal().copy()
        for own in self._correlated:
            values[own], axes[own[:, None], own] = np.linalg.eigh(matrix[own[:, None], own])
        return values, axes

    def from_axes(self, values: FloatArray, axes: FloatArray) -> FloatArray:
        """The inverse of `axes`."""
        return np.asarray(((axes * values) @ axes.T)[self._free])

    @cached_property
    def _correlated(self) -> list[IntArray]:
        return [np.flatnonzero(self.term == each) for each in np.flatnonzero(np.bincount(self.term) > 1)]


def _whitening(columns: FloatArray, term: IntArray, shares: FloatArray) -> FloatArray:
    """A d × d matrix that makes the columns of each term orthonormal under the rows' `shares`."""
    matrix = np.zeros((len(term), len(term)))
    for own in (np.flatnonzero(term == each) for each in np.unique(term)):
        weighted = columns[:, own] * np.sqrt(shares)[:, None]
        lengths = np.linalg.norm(weighted, axis=0)
        lengths[lengths == 0] = 1.0
        _, spreads, axes = np.linalg.svd(weighted / lengths, full_matrices=False)
        matrix[own[:, None], own] = axes.T / np.where(spreads**2 > _VANISHING, spreads, np.inf) / lengths[:, None]
        matrix[:, own] *= np.where(shares @ columns @ matrix[:, own] < 0, -1, 1)  # An intercept stays 1.
    return matrix


def _components(nodes: IntArray, lead: int) -> IntArray:
    """A code for each node, which is equal for those that a chain of rows connects. `nodes` is (groupings, rows)."""
    count = int(nodes.max()) + 1
    if len(nodes) == 1:
        return np.arange(count)
    links = np.ones(nodes.size, dtype=bool), (np.tile(nodes[lead], len(nodes)), nodes.ravel())
    graph = scipy.sparse.coo_array(links, (count, count))
    return np.asarray(scipy.sparse.csgraph.connected_components(graph, directed=False)[1], dtype=np.intp)
