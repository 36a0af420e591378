"""The exact likelihood of matched sets, given how many cases each holds (Gail, Lubin and Rubinstein 1981).

Let the rows be independent cases with the log odds eta + c. Given a set's number of cases, c drops out. So c is chosen
to make that number likely, and the chance of each count then follows row by row, with no overflow.
"""

import math

import numpy as np

from pareback.core.arrays import FloatArray, IntArray
from pareback.numerics.compiled import compiled
from pareback.numerics.glm.curvature import Curvature
from pareback.numerics.glm.likelihoods import Likelihood


class Conditional(Likelihood):
    """`y` is 1 for a case. A set's rows lie together, from its entry in `starts`.

    A set's value is minus the log of the chance that these rows are its cases, and not as many others.
    """

    has_intercept = False

    def __init__(self, y: FloatArray, starts: IntArray, offset: FloatArray | None = None) -> None:
        super().__init__(y, None, offset)
        self._edges = np.append(starts, len(y))
        self.resolution += 1e-14 * self.size

    def evaluate(self, eta: FloatArray) -> tuple[FloatArray, FloatArray]:
        values, chances, _ = zip(*(self.moments(each, np.empty((0, len(self.y)))) for each in eta), strict=True)
        return np.array(values), (np.array(chances) - self.y)[:, None]

    def curvature(self, eta: FloatArray) -> Curvature:
        return _Covariance(self, eta)

    def spread(self, change: FloatArray) -> FloatArray:
        return np.asarray(np.ptp(change[:, 0], axis=1))

    def moments(self, eta: FloatArray, columns: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """One model's value, each row's chance of being a case, and its covariance with each column's case sum."""
        return _moments(np.array(self._with_offset(eta[0])), self.y, self._edges, np.array(columns, order="C"))


class _Covariance(Curvature):
    """The curvature is the covariance of the rows' outcomes."""

    def __init__(self, likelihood: Conditional, eta: FloatArray) -> None:
        self._likelihood, self._eta = likelihood, eta

    def gram(self, left: FloatArray, right: FloatArray) -> FloatArray:
        covariances = self._likelihood.moments(self._eta, right.reshape(-1, right.shape[-1]))[2]
        return np.asarray(left @ covariances.reshape(right.shape).mT)

    def by_row(self) -> FloatArray:
        chances = self._likelihood.moments(self._eta, self._eta[:0])[1]
        return chances * (1 - chances)


@compiled()
def _moments(
    eta: FloatArray, y: FloatArray, edges: IntArray, columns: FloatArray
) -> tuple[float, FloatArray, FloatArray]:
    value, chances, covariances = 0.0, y.copy(), np.zeros_like(columns)
    for each in range(len(edges) - 1):
        first, last = edges[each], edges[each + 1]
        size, cases = last - first, round(y[first:last].sum())
        if cases == 0 or cases == size:
            continue
        # `before[0, i, k]` is the chance of k cases before row i, and `after[0, i, k]` that among the last i rows.
        before, after, p = np.zeros((2, size + 1, cases + 1)), np.zeros((2, size + 1, cases + 1)), np.empty((2, size))
        before[0, 0, 0] = after[0, 0, 0] = 1.0
        value += _tilt(eta[first:last], y[first:last], cases, p)
        for column in range(-1, len(columns)):
            # The first pass counts the cases. Each later one sums a column over them, in the arrays' second layers.
            layer, x = (0, y[first:last]) if column < 0 else (1, columns[column, first:last])
            for i in range(size):
                _take_in(before, layer, i, p[0, i], p[1, i], x[i])
                _take_in(after, layer, i, p[0, size - 1 - i], p[1, size - 1 - i], x[size - 1 - i])
            total = before[0, size, cases]
            for i in range(size):
                joint = 0.0
                for k in range(cases):
                    joint += before[layer, i, k] * after[0, size - 1 - i, cases - 1 - k]
                    joint += layer * before[0, i, k] * after[1, size - 1 - i, cases - 1 - k]
                if column < 0:
                    chances[first + i] = p[1, i] * joint / total
                else:
                    centred = x[i] - before[1, size, cases] / total
                    covariances[column, first + i] = p[1, i] * joint / total + chances[first + i] * centred
        value += np.log(before[0, size, cases])
    return value, chances, covariances


@compiled(helper=True)
def _take_in(table: FloatArray, layer: int, i: int, control: float, case: float, x: float) -> None:
    """Fill row i + 1 of a layer, for one more row with these chances and this value of the column."""
    table[layer, i + 1, 0] = control * table[layer, i, 0]
    for k in range(1, table.shape[2]):
        as_case = table[layer, i, k - 1] + layer * x * table[0, i, k - 1]
        table[layer, i + 1, k] = control * table[layer, i, k] + case * as_case


@compiled(helper=True)
def _tilt(eta: FloatArray, y: FloatArray, cases: int, p: FloatArray) -> float:
    """Fill `p` with the rows' chances of being a control and a case, for a c at which about `cases` are expected.

    Returns minus the log of the chance of `y`, were the rows independent.
    """
    low, high = math.inf, -math.inf
    for each in eta:
        low, high = min(low, -each), max(high, -each)
    low, high = low + math.log(cases / (len(y) - cases)), high + math.log(cases / (len(y) - cases))
    for _ in range(60):
        c, expected, loss = (low + high) / 2, 0.0, 0.0
        for i in range(len(y)):
            odds, likelier = math.exp(-abs(eta[i] + c)), int(eta[i] + c > 0)
            p[likelier, i], p[1 - likelier, i] = 1 / (1 + odds), odds / (1 + odds)
            expected += p[1, i]
            loss += math.log1p(odds) + abs(eta[i] + c) * (y[i] != likelier)
        if abs(expected - cases) < 0.75:
            break
        low, high = (c, high) if expected < cases else (low, c)
    return loss
