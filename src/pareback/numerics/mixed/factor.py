"""The matrix I + ΛNΛ, where N = ZᵀWZ: its log determinant, the gradient of that, and its solutions.

Write Σ = ΛΛ, and split N into the leading effects' blocks N₁, the rest's N₂, and X between them. Each leading level has
J = (I + ΣN₁)⁻¹ and K = JΣ. Eliminating them leaves G = N₂ - XᵀKX, and H = I + ΛGΛ is factored densely. The rest then
have the conditional covariance C = ΛH⁻¹Λ. Nothing is divided by Λ, so it may be singular.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pareback.core.arrays import FloatArray
from pareback.numerics.linalg.threads import scipy_linalg
from pareback.numerics.mixed.structure import Blocks, Structure

#: Larger blocks go to LAPACK one by one, and smaller ones to NumPy together.
_LARGE_BLOCK = 24


class Products:
    """N, for some weights: `leading` is (levels, q, q), `between` is sparse, and `rest` holds the dense blocks."""

    def __init__(self, structure: Structure, weights: FloatArray) -> None:
        self.structure, leads, count = structure, structure.leading, structure.n_leading
        if structure.d == 1:
            self.leading = (structure.Zt @ (weights * structure.values[:, 0]))[:, None, None]
            return
        first, others = structure.values[:, leads], structure.values[:, ~leads]
        weighted, q = first * weights[:, None], first.shape[1]
        self.leading = (structure.Zt @ weighted)[:count].reshape(-1, q, q)
        if structure.blocks:
            indices, indptr, entries = structure.crossings
            data: Any = np.bincount(entries.ravel(), (weighted[:, :, None] * others[:, None]).ravel())
            #: The arguments by which the kernels know `between`.
            self.links = structure.row_places, data, indices, indptr
            self.between = scipy.sparse.csr_array((data, indices, indptr), (count, structure.size - count))
            self.transposed = self.between.T
            squares = (others * weights[:, None])[:, :, None] * others[:, None]
            self.rest: Any = np.bincount(structure.pairs.ravel(), squares.ravel(), structure.n_cells)


class Factor:
    """`root` is one level's Λ, d × d. Raises `LinAlgError` if the variances are too large for the digits."""

    def __init__(self, products: Products, root: FloatArray) -> None:
        self._products, self.root, self._structure = products, root, (structure := products.structure)
        own = root[structure.leading]
        covariance = own @ own.T
        self._J, self.log_determinant = _inverses(np.eye(len(own)) + _each(covariance, products.leading))
        self._K = _each(self._J, covariance)
        #: The rest's part of the log determinant's gradient by Λ.
        self._by_root = np.zeros_like(root)
        if structure.blocks:
            from pareback.numerics.mixed.kernels import subtract_eliminated

            self._G, self._C = products.rest.copy(), np.empty(structure.n_cells)
            subtract_eliminated(self._G, *products.links, self._K)
            for blocks in structure.blocks:
                self._factor(blocks)

    def _factor(self, blocks: Blocks) -> None:
        """Take in some dense blocks. The gradient of log det H by Λ is 2GΛH⁻¹."""
        structure, root, (effects, cells, size) = self._structure, self.root, blocks

        def times_root(symmetric: FloatArray) -> FloatArray:
            transposed = structure.times(root, symmetric, effects).reshape(-1, size, size).mT
            return np.ascontiguousarray(transposed).reshape(-1, size)

        half = times_root(self._G[cells].reshape(-1, size))
        H = structure.times(root, half, effects)
        H.reshape(-1, size * size)[:, :: size + 1] += 1.0
        inverse, log_determinant = _inverses(H.reshape(-1, size, size), symmetric=True)
        inverse = inverse.reshape(-1, size)
        self.log_determinant += log_determinant
        self._by_root += 2 * structure.outer(half, inverse, effects)
        self._C[cells] = structure.times(root, times_root(inverse), effects).ravel()

    def solve(self, sums: FloatArray) -> tuple[FloatArray, FloatArray]:
        """c = (I + NΣ)⁻¹ `sums`, and Σc. All are (effects, k).

        If `sums` is ZᵀWA, then Σc holds the effects that are predicted from A, and c is ZᵀW times the residuals.
        """
        structure, products, (levels, q, _), k = self._structure, self._products, self._K.shape, sums.shape[1]
        count, c, b = structure.n_leading, np.empty_like(sums), np.empty_like(sums)
        first = sums[:count].reshape(levels, q, k)
        if structure.blocks:
            c[count:] = sums[count:] - products.transposed @ _each(self._K, first).reshape(count, k)
            for effects, cells, size in structure.blocks:
                own = self._C[cells].reshape(-1, size, size) @ c[effects].reshape(-1, size, k)
                b[effects] = own.reshape(-1, k)
                c[effects] -= (self._G[cells].reshape(-1, size, size) @ own).reshape(-1, k)
            first = first - (products.between @ b[count:]).reshape(levels, q, k)
        c[:count], b[:count] = _each(self._J.mT, first).reshape(count, k), _each(self._K, first).reshape(count, k)
        return c, b

    @cached_property
    def gradient(self) -> FloatArray:
        """Of the log determinant by Λ, d × d. By the leading Σ it is the sum over the levels of N₁J - JᵀXCXᵀJ."""
        leads, J, gradient = self._structure.leading, self._J, self._by_root.copy()
        inner = self._products.leading
        if self._structure.blocks:
            inner = inner - _each(J.mT, self._carried[1])
        gradient[leads] += 2 * _each(inner, J).sum(axis=0) @ self.root[leads]
        return gradient

    def leverages(self) -> FloatArray:
        """The conditional variance of each row's sum of effects. Each grouping must have an intercept alone."""
        structure, K = self._structure, self._K[:, 0, 0]
        level = structure.index[:, structure.leading.argmax()]
        if not structure.blocks:
            return np.asarray(K[level])
        product, diagonal = self._carried
        across = product[structure.crossings[2]].sum(axis=(1, 2))
        own = (K + K * K * diagonal[:, 0, 0])[level]
        return np.asarray(own - 2 * K[level] * across + self._C[structure.pairs].sum(axis=(1, 2)))

    @cached_property
    def _carried(self) -> tuple[FloatArray, FloatArray]:
        """XC where X has entries, and the diagonal blocks of XCXᵀ."""
        from pareback.numerics.mixed.kernels import carry_back

        product, diagonal = np.empty(self._products.between.nnz), np.zeros_like(self._K)
        carry_back(self._C, *self._products.links, product, diagonal)
        return product, diagonal


def _each(left: Any, right: Any) -> FloatArray:
    """`left @ right` for stacks of matrices. Most are 1 × 1, and then a plain product is several times faster."""
    product: FloatArray = left * right if left.shape[-1] == 1 else left @ right
    return product


def _inverses(matrices: FloatArray, symmetric: bool = False) -> tuple[FloatArray, float]:
    """The inverses of a stack of matrices with positive eigenvalues, and the sum of their log determinants."""
    if (size := matrices.shape[1]) == 1:
        return 1 / matrices, float(np.log(matrices).sum())
    if size <= _LARGE_BLOCK or not symmetric:
        signs, logs = np.linalg.slogdet(matrices)
        return np.asarray(np.linalg.inv(matrices), dtype=float), float((logs + np.log(signs)).sum())
    lapack, total = scipy_linalg().lapack, 0.0
    for matrix in matrices:
        factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError
        total += 2 * float(np.log(factor.diagonal()).sum())
        lower = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
        matrix[:] = lower + lower.T
        matrix.flat[:: size + 1] /= 2
    return matrices, total
