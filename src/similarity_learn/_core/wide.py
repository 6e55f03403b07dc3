"""PCA of rows with many features, without a D x D matrix or a dense copy of sparse rows."""

from dataclasses import dataclass, replace

import numpy as np

from .arrays import EPS, Array, Matrix, indicator, inner, origin_near, subtract
from .basis import Basis, basis_from_gram, basis_from_moments, kernel_spectrum
from .dataset import Dataset
from .memory import require_memory
from .moments import Moments, moments_of
from .progress import track
from .rows import Rows

KRYLOV_SIZES = (512, 2048)
RANDOM_STARTS = 12


@dataclass(frozen=True)
class _Span:
    """Products with (rows - mean) * scale, in which the mean is never subtracted from zeros."""

    rows: Rows  # already scaled
    origin: Array  # subtracted from the rows themselves
    rest: Array  # the mean less the origin, subtracted from the products

    def read(self, block: slice) -> Matrix:
        return subtract(self.rows.read(block), self.origin)

    def combine(self, coefficients: Array) -> Array:
        """Return Xᵀ @ coefficients."""
        total = np.outer(-self.rest, coefficients.sum(axis=0))
        for block in self.rows.blocks(at_least=256):
            total += self.read(block).T @ coefficients[block]
        return total

    def scores(self, directions: Array) -> Array:
        """Return X @ directions."""
        parts = [self.read(block) @ directions for block in self.rows.blocks(at_least=256)]
        return np.asarray(np.concatenate(parts) - self.rest @ directions)

    def gram(self) -> Array:
        """Return the inner products about the origin."""
        result, parts = np.empty((len(self.rows),) * 2), self.rows.blocks(at_least=1024)
        for done, block in enumerate(parts):
            X = self.read(block)
            result[block, block] = inner(X, X)
            for earlier in parts[:done]:
                result[block, earlier] = inner(X, self.read(earlier))
                result[earlier, block] = result[block, earlier].T
        return result


def wide_basis(
    data: Dataset, marginals: Moments, scale: Array | None, center: bool, exact: bool, seed: int
) -> tuple[Basis, Array]:
    """Return a basis over the features, and the rows' scores. ``marginals`` may be diagonal."""
    rows, factors = data.rows.scaled(scale), 1.0 if scale is None else scale
    mean = marginals.mean if center else np.zeros(rows.width)
    origin = origin_near(rows.read(slice(None, None, 1 + len(rows) // 256))) if center else mean
    span = _Span(rows, origin, mean * factors - origin)
    if exact:
        require_memory(7 * len(data) ** 2, f"The Gram matrix of {len(data):,} rows", "Use fewer.")
        basis, scores = basis_from_gram(span.gram(), data.weights, center)
    else:
        basis, scores = _krylov_basis(span, data, seed)
        squares = marginals.variances() + (marginals.mean - mean) ** 2
        trace = marginals.weight * float((squares * factors**2).sum())
        basis = replace(basis, mean_variance=trace / min(len(data) - center, rows.width))

    def lift(coefficients: Array) -> Array:
        directions = span.combine(coefficients)
        return directions if scale is None else directions * scale[:, None]

    return replace(basis, mean=mean, lift=lift, indefinite=False), scores


def _krylov_basis(span: _Span, data: Dataset, seed: int) -> tuple[Basis, Array]:
    """Approximate the basis within a block Krylov space of the Gram matrix.

    The space grows from the class indicators, so it holds the conjugate-gradient
    approximation of the discriminant for every ridge, and from random vectors, so it
    holds the leading principal axes.
    """
    n, rng = len(data), np.random.RandomState(seed)
    size = min(int(np.clip(12 * data.n_classes, *KRYLOV_SIZES)), n)
    cure = "Fit on fewer rows, or reduce the features to a few thousand and stream."
    require_memory(4 * n * size, f"A basis for {n:,} rows of {span.rows.width:,} features", cure)
    root = np.sqrt(data.weights)[:, None]
    mixing = rng.standard_normal((data.n_classes, min(data.n_classes, size // 6)))
    starts = indicator(data.classes, np.ones(n), data.n_classes).T @ mixing
    block = root * np.hstack([starts, rng.standard_normal((n, RANDOM_STARTS))])
    vectors, images, filled = np.empty((n, size), order="F"), np.empty((n, size), order="F"), 0
    for _ in track(range(max(size // block.shape[1], 1)), "basis"):
        block = _orthonormal_rest(block, vectors[:, :filled])[:, : size - filled]
        if block.shape[1] == 0:
            break
        new = slice(filled, filled + block.shape[1])
        vectors[:, new], images[:, new] = block, span.scores(span.combine(root * block))
        block, filled = root * images[:, new], new.stop
    coefficients, images = root * vectors[:, :filled], images[:, :filled]
    lengths, frame, _ = kernel_spectrum(coefficients.T @ images, 0.0)
    moments = moments_of(Rows(images), np.zeros(n, int), data.weights)
    basis = basis_from_moments(moments, center=False, frame=frame / np.sqrt(lengths))
    return replace(basis, axes=coefficients @ basis.axes), images @ basis.axes


def _orthonormal_rest(block: Array, known: Array) -> Array:
    """Return an orthonormal basis of what ``block`` adds to the orthonormal ``known``."""
    for _ in range(2):  # once leaves rounding errors that grow
        noise = 1e3 * EPS * float(np.vdot(block, block))
        block = block - known @ (known.T @ block)
        lengths, frame, _ = kernel_spectrum(block.T @ block, noise)
        block = block @ (frame / np.sqrt(lengths))
        if len(lengths) == 0:
            break
    return block
