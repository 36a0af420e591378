"""The two products that join the leading effects to the rest. Their time is the sum of the levels' squared links.

X is the part of ZᵀWZ between them, in CSR form. It has q rows for each leading level, and those share one pattern.
Entry (j, k) of a matrix on the rest is its cell `places[j] + k`.
"""

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.compiled import compiled


@compiled()
def subtract_eliminated(
    cells: FloatArray, places: IntArray, data: FloatArray, indices: IntArray, indptr: IntArray, K: FloatArray
) -> None:
    """Take XᵀKX from `cells`. K is block-diagonal, (levels, q, q)."""
    q = K.shape[1]
    for row in range(len(indptr) - 1):
        level, start, count = row // q, indptr[row], indptr[row + 1] - indptr[row]
        for j in range(count):
            weight, place = 0.0, places[indices[start + j]]
            for other in range(q):
                weight += K[level, other, row % q] * data[indptr[level * q + other] + j]
            for k in range(start, start + count):
                cells[np.uintp(place + indices[np.uintp(k)])] -= weight * data[np.uintp(k)]


@compiled(reorder=True)
def carry_back(
    cells: FloatArray,
    places: IntArray,
    data: FloatArray,
    indices: IntArray,
    indptr: IntArray,
    product: FloatArray,
    diagonal: FloatArray,
) -> None:
    """For the symmetric C in `cells`: set `product` to XC where X has entries, and add XCXᵀ's blocks to `diagonal`."""
    q = diagonal.shape[1]
    for row in range(len(indptr) - 1):
        level, start, count = row // q, indptr[row], indptr[row + 1] - indptr[row]
        for j in range(count):
            total, place = 0.0, places[indices[start + j]]
            for k in range(start, start + count):
                total += cells[np.uintp(place + indices[np.uintp(k)])] * data[np.uintp(k)]
            product[start + j] = total
            for other in range(q):
                diagonal[level, row % q, other] += total * data[indptr[level * q + other] + j]
