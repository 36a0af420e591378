"""CR2: the sandwich that makes up for each cluster's leverage, and its degrees of freedom.

Take a least-squares fit whose rows have been scaled to a variance of 1, with an orthonormal basis Q of its columns and
the residuals e. The residuals of a cluster j are too small, as they have the covariance I - Qⱼ Qⱼ′. So CR2 multiplies
them by

    Aⱼ = (Θⱼ (I - Qⱼ Qⱼ′) Θⱼ)^(-1/2) Θⱼ,

where the diagonal Θⱼ holds the rows' variances before they were scaled (Bell and McCaffrey 2002; Pustejovsky and Tipton
2018). Only a small cluster has this matrix formed. For the others, x^(-1/2) is a short sum of wₖ / (x + sₖ), and each
of those inverses is taken among the coefficients, by Woodbury's identity. With Wₖ = Θ² / (Θ² + sₖ),

    A = I + Σₖ wₖ Θ⁻¹ Wₖ Q (I - Q′ Wₖ Q)⁻¹ Q′ Wₖ.

Clusters of about one size are worked on together, as a *stack* of the shape (clusters, rows, columns) that is padded
with rows of zeros. A cluster's *leverage* is the largest eigenvalue of Qⱼ′ Qⱼ, or a bound on it.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

import numpy as np
import scipy

from pareback.core.arrays import FloatArray, IntArray

#: The relative accuracy of the adjusted residuals.
_TOLERANCE = 1e-9
#: Up to this leverage, a power series adjusts the residuals, and its first term serves the degrees of freedom.
_LIGHT = 0.03
#: Pairs of clusters add at most the square of the greatest leverage to 1 / df. Under this leverage they are left out.
_SLIGHT = 0.005
#: Over this leverage, a cluster has a stack of its own. Within `FITTED` of 1, some direction is fitted exactly.
_EXTREME, FITTED = 0.9, 1e-10
#: A variance counts as at least this share of its cluster's greatest. Any Θ leaves the sandwich unbiased.
LEAST_VARIANCE = 1e-5
#: A stack holds about so many rows, so that it stays in the cache, and its clusters' sizes differ by up to this factor.
_STACK_ROWS, _SIZE_STEP = 2048, 1.3
#: The variance of a test's sandwich is exact while its contrasts times the columns are at most so many. Beyond that, it
#: is the mean over a fixed number of random pairs of contrasts.
_MOST_EXACT, _PROBES = 1500, 100


def stacks_of(codes: IntArray) -> list[IntArray]:
    """The rows of each stack as (clusters, rows), from each row's cluster. Padding is one past the last row."""
    sizes, order = np.bincount(codes), np.append(codes.argsort(kind="stable"), len(codes))
    clusters = sizes.argsort(kind="stable")[np.count_nonzero(sizes == 0) :]
    classes, starts, stacks = np.log(sizes[clusters]) // math.log(_SIZE_STEP), sizes.cumsum() - sizes, []
    for alike in np.split(clusters, np.flatnonzero(np.diff(classes)) + 1):
        count = max(_STACK_ROWS // sizes[alike[-1]], 1)
        for some in (alike[start:end] for start, end in pairwise(range(0, len(alike) + count, count))):
            places = np.arange(sizes[some[-1]])
            stacks.append(order[np.where(places < sizes[some, None], starts[some, None] + places, -1)])
    return stacks


class Leverages:
    """The CR2 adjustment of one fit.

    Args:
        columns: Those of the scaled rows, (columns, rows). They may depend on each other.
        residuals: (rows, equations). All equations share the columns, and are adjusted alike.
        variances: Θ, on any scale; None if it is constant, as it must be for several equations.

    Attributes:
        root: The columns in the basis, (basis, columns), so that Q @ root gives them.
        changes: What the adjustment adds to each cluster's product of columns and residuals, (clusters, columns,
            equations).
        members: A row of each of those clusters.
        unseen: More such products, for the noise that no residual shows. See `_unseen`.
    """

    def __init__(
        self, columns: FloatArray, residuals: FloatArray, variances: FloatArray | None, stacks: list[IntArray]
    ) -> None:
        basis, self.root = orthonormal(columns)
        residuals = np.pad(residuals, ((0, 1), (0, 0)))
        variances = None if variances is None else np.append(variances, 0.0)
        #: For each stack, Q′Q and Q′AQ; or their factors Q and A′Q, if its clusters have fewer rows than columns.
        self._stacks: list[tuple[FloatArray, FloatArray]] = []
        changes, members, self._greatest = [], [], 0.0
        fitted: list[FloatArray] = []
        for rows, Q, leverage, gram in (part for each in stacks for part in _by_leverage(each, basis[each], fitted)):
            theta = None if variances is None else _relative(variances[rows])[..., None]
            adjusted, change = (_light if leverage <= _LIGHT else _heavy)(Q, gram, theta, leverage, residuals[rows])
            self._stacks.append((Q if is_short(Q) else gram, adjusted))
            changes.append(change)
            members.append(rows[:, 0])
            self._greatest = max(self._greatest, leverage)
        self.changes, self.members = self.root.T @ np.concatenate(changes), np.concatenate(members)
        self.unseen = self.changes[:0]
        if 0 < len(fitted) < len(self.members):  # With an effect for each cluster, only contrasts within them matter.
            self.unseen = self.root.T @ _unseen(fitted, residuals, stacks, len(self.root))

    def degrees_of_freedom(self, contrasts: FloatArray, equations: int = 1) -> FloatArray:
        """For each test, those of the Wishart distribution that has the total variance of its sandwich.

        That is Satterthwaite's number for one contrast, and HTZ for several (Tipton and Pustejovsky 2015). `contrasts`
        is (tests, contrasts, basis), and each stands for one in every equation.
        """
        tests, size, width = contrasts.shape
        if tests > 1 and tests * (size * width) ** 2 > _MOST_EXACT**2:  # Each test needs a matrix of that square.
            return np.concatenate([self.degrees_of_freedom(some, equations) for some in np.array_split(contrasts, 2)])
        if size > 1:
            variances, axes = np.linalg.eigh(contrasts @ self._expected @ contrasts.mT)
            contrasts = axes.mT @ contrasts / np.sqrt(variances.clip(np.finfo(float).tiny))[..., None]
        if size == 1 or size * width <= _MOST_EXACT:
            means = 1.0 if size > 1 else np.vecdot(contrasts[:, 0] @ self._expected, contrasts[:, 0])
            total = self._moments(contrasts, equations).sum(axis=(1, 2)) / np.square(means)
        else:
            signs = np.random.default_rng(0).choice([-1.0, 1.0], (_PROBES, 2, size))
            total = np.array([self._moments(signs @ each, equations)[:, 0, 1].mean() for each in contrasts])
        count = size * equations
        # What is `unseen` adds to the mean alone, but it too is estimated from the clusters.
        most = len(self.members) if len(self.unseen) else np.inf
        return np.asarray(np.minimum(count * (count + 1) / total, most))

    @cached_property
    def _expected(self) -> FloatArray:
        """The mean of the covariance in the basis, if the errors are independent."""
        if len(self.unseen):
            return np.eye(len(self.root))
        return np.asarray(sum((each.mT @ each if is_short(each) else each).sum(axis=0) for each, _ in self._stacks))

    def _moments(self, contrasts: FloatArray, equations: int) -> FloatArray:
        """For each test, the variance of every entry of its sandwich, (tests, s, t).

        With independent normal errors, clusters i and j contribute terms whose covariance P is c Qⱼ′Qⱼ c′ if they are
        one, and otherwise -hᵢ hⱼ′, where hⱼ = c Qⱼ′AⱼQⱼ. The entry (s, t) has the variance Σᵢⱼ Pₛₜ Pₜₛ + Pₛₛ Pₜₜ. Its
        sum over the pairs of clusters needs only the sum of the outer products of the h.
        """
        count, size, width = contrasts.shape
        flat = contrasts.reshape(-1, width)
        variances = np.zeros((count, size, size))
        outer = np.zeros((count, size, width, size, width))

        def within(P: FloatArray) -> FloatArray:
            """The terms for i = j, from each cluster's P: (clusters, tests, s, t)."""
            diagonal = np.linalg.diagonal(P).transpose(1, 0, 2)
            return np.asarray(np.square(P).sum(axis=0) + equations * (diagonal.mT @ diagonal))

        def across(first: FloatArray, second: FloatArray) -> FloatArray:
            crossed, straight = (np.einsum(f"nsatb,n{each}->nst", first, second) for each in ("tasb", "satb"))
            return np.asarray(crossed + equations * straight)

        for plain, adjusted in self._stacks:
            shape = (len(plain), count, size, -1)
            factors = (flat @ plain.mT).reshape(shape)
            P = _products(factors, factors if is_short(plain) else contrasts)
            variances += within(P)
            if self._greatest < _SLIGHT:
                continue
            h = (flat @ adjusted.mT @ plain if is_short(plain) else flat @ adjusted).reshape(shape)
            by_test = h.reshape(len(h), count, -1).transpose(1, 0, 2)
            new = (by_test.mT @ by_test).reshape(outer.shape)
            variances += 2 * across(new, outer)
            if len(h) > 1:  # The difference would lose its digits for an extreme cluster, which is why one is alone.
                variances += across(new, new) - within(_products(h, h))
            outer += new
        return equations * variances


def is_short(stack: FloatArray) -> bool:
    """Whether its clusters have fewer rows than columns."""
    return bool(stack.shape[1] < stack.shape[2])


def _products(left: FloatArray, right: FloatArray) -> FloatArray:
    """`left @ right.mT`. It is far quicker for the many single rows that tests of one coefficient give."""
    return np.asarray(np.einsum("...sa,...ta->...st", left, right))


def orthonormal(columns: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Q as (rows + 1, basis), with a last row of zeros for padding; and the columns in that basis."""
    gram = columns @ columns.T
    lengths = np.sqrt(gram.diagonal() + (gram.diagonal() == 0))
    squares, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
    if squares[0] < 1e-4:  # The cross-products have lost digits.
        Q, sizes, axes = np.linalg.svd(columns.T / lengths, full_matrices=False)
        kept = sizes > 1e-10
        return np.pad(Q[:, kept], ((0, 1), (0, 0))), sizes[kept, None] * axes[kept] * lengths
    basis = np.empty((columns.shape[1] + 1, len(columns)))
    np.matmul(columns.T, axes / np.sqrt(squares) / lengths[:, None], out=basis[:-1])
    basis[-1] = 0.0
    return basis, np.sqrt(squares)[:, None] * axes.T * lengths


def _by_leverage(
    rows: IntArray, Q: FloatArray, fitted: list[FloatArray]
) -> Iterator[tuple[IntArray, FloatArray, float, FloatArray]]:
    """A stack as light, heavy and extreme ones: each with its rows, Q, leverage and `gram_of`.

    A direction that is fitted exactly, as by a cluster's own indicator, has no residual, and is taken out of Q.
    `fitted` gains an array for each cluster that has any: what they made of Q's column sums, and then the directions.
    """
    gram = gram_of(Q)
    bounds = np.sqrt(np.einsum("gab,gab->g", gram, gram))
    for some in (bounds <= _LIGHT, (bounds > _LIGHT) & (bounds <= _EXTREME)):
        if some.any():
            at = slice(None) if some.all() else some
            yield rows[at], Q[at], float(bounds[at].max()), gram[at]
    for at in (slice(each, each + 1) for each in np.flatnonzero(bounds > _EXTREME)):
        left, sizes, right = np.linalg.svd(Q[at][0], full_matrices=False)
        if (exact := 1 - sizes**2 < FITTED).any():
            fitted.append(np.vstack([left[:, exact].sum(axis=0) @ right[exact], right[exact]]))
            sizes[exact] = 0.0
        rest = (left * sizes @ right)[None]
        yield rows[at], rest, float(sizes.max()) ** 2, gram_of(rest)


def _unseen(fitted: list[FloatArray], residuals: FloatArray, stacks: list[IntArray], width: int) -> FloatArray:
    """Stand-ins for the products of Q and the errors in the `fitted` directions, as (any, basis, equations).

    A sandwich gives those directions no variance, so a level that occurs in one cluster would nearly always be
    significant. They get that of equally correlated errors, with the residuals' variance and covariance.
    """
    n, squares = len(residuals) - 1, np.square(residuals).sum(axis=0)
    pairs = sum(np.square((rows < n).sum(axis=1)).sum() for rows in stacks) - n
    products = sum(np.square(residuals[rows].sum(axis=1)).sum(axis=0) for rows in stacks) - squares
    variance = squares / max(n - width, 1)
    shared = (products / max(pairs, 1)).clip(0.0, variance)
    parts = ((shared, [each[:1] for each in fitted]), (variance - shared, [each[1:] for each in fitted]))
    scaled = (np.kron(np.vstack(directions), np.diag(np.sqrt(part))) for part, directions in parts)
    return np.concatenate(list(scaled)).reshape(-1, width, len(squares))


def gram_of(Q: FloatArray) -> FloatArray:
    """The smaller of Q Q′ and Q′Q."""
    return Q @ Q.mT if is_short(Q) else Q.mT @ Q


def _relative(variances: FloatArray) -> FloatArray:
    """Each cluster's variances over its greatest. Padding counts as 1."""
    shares = variances / variances.max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    return np.where(variances > 0, shares.clip(LEAST_VARIANCE), 1.0)


def _light(
    Q: FloatArray, gram: FloatArray, theta: FloatArray | None, leverage: float, residuals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Q′AQ, or A′Q for a short stack, to first order; and Q′(A - I) e, by a series in the powers of Q Q′."""
    powers, first = range(int(math.log(_TOLERANCE) / math.log(max(leverage, _TOLERANCE)))), Q if is_short(Q) else gram
    adjusted = first + gram @ first / 2
    if theta is None:  # A is (I - Q Q′)^(-1/2), which has the binomial series.
        term = residuals if is_short(Q) else Q.mT @ residuals
        total = np.zeros_like(term)
        for power in powers:
            term = gram @ term * ((power + 0.5) / (power + 1))
            total += term
        return adjusted, Q.mT @ total if is_short(Q) else total
    shifts, weights = inverse_root_rule(theta, leverage)
    W = theta**2 / (theta**2 + shifts)
    term, total = residuals, np.zeros_like(W)
    for _ in powers:  # Each (I - Q′WQ)⁻¹ is a geometric series.
        term = gram @ (W * term) if is_short(Q) else Q @ (Q.mT @ (W * term))
        total += term
    return adjusted, Q.mT @ ((total * W) @ weights[:, None] / theta)


def _heavy(
    Q: FloatArray, gram: FloatArray, theta: FloatArray | None, leverage: float, residuals: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """The same two, exactly."""
    _, size, width = Q.shape
    if theta is None and not is_short(Q):  # Q′A is (I - Q′Q)^(-1/2) Q′.
        root = _inverse_root(np.eye(width) - gram, 1 - leverage)
        return root @ gram, (root - np.eye(width)) @ (Q.mT @ residuals)
    if theta is None or size <= 2 * width:  # Take the definition.
        theta = np.ones((1, 1, 1)) if theta is None else theta
        matrix = theta * (np.eye(size) - Q @ Q.mT) * theta.mT
        adjusted = theta * (_inverse_root(matrix, theta.min() ** 2 * (1 - leverage)) @ Q)
        return adjusted if is_short(Q) else adjusted.mT @ Q, (adjusted - Q).mT @ residuals
    sides, total = np.concatenate([Q, residuals, Q / theta], axis=2), np.zeros((len(Q), width, width + 1))
    for shift, weight in zip(*inverse_root_rule(theta, leverage), strict=True):
        # The left part holds Q′WQ and Q′We, and the right Q′WΘ⁻¹Q.
        left, right = np.split((Q * (theta**2 / (theta**2 + shift))).mT @ sides, [width + 1], axis=2)
        total += weight * right @ np.linalg.solve(np.eye(width) - left[..., :width], left)
    return gram + total[..., :width], total[..., width:]


def _inverse_root(matrices: FloatArray, least: float) -> FloatArray:
    """The power -1/2 of symmetric matrices, whose eigenvalues are `least` or more but for rounding."""
    values, axes = np.linalg.eigh(matrices)
    return np.asarray(axes / np.sqrt(values.clip(least))[:, None] @ axes.mT)


def inverse_root_rule(theta: FloatArray, leverage: float) -> tuple[FloatArray, FloatArray]:
    """The shifts sₖ and weights wₖ that serve for every eigenvalue of Θ (I - Q Q′) Θ. These lie between `low` and 1.

    They are the midpoint rule for x^(-1/2) = (2 / π) ∫ dt / (x + t²), with t = √low sn(u) / cn(u) (Hale, Higham and
    Trefethen 2008, method 3). Half of the nodes mirror the others, which spares the functions' inaccurate far end.
    """
    low = float(theta.min()) ** 2 * (1 - leverage)
    half = math.ceil(math.log(4 + 4 * leverage / _TOLERANCE) * math.log(16 / low) / (4 * math.pi**2))
    step = scipy.special.ellipkm1(low) / (2 * half)
    sn, cn, dn, _ = scipy.special.ellipj((np.arange(half) + 0.5) * step, 1 - low)
    shifts, weights = low * (sn / cn) ** 2, 2 / math.pi * step * math.sqrt(low) * dn / cn**2
    return np.append(shifts, low / shifts), np.append(weights, weights * math.sqrt(low) / shifts)
