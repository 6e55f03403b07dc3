"""PCA of rows with many features, without a D x D matrix or a dense copy of sparse rows."""

from dataclasses import dataclass, replace

import numpy as np

from similarity_learn._learners.solve.data.dataset import Dataset
from similarity_learn._learners.solve.data.marginals import Marginals
from similarity_learn._learners.solve.features.pca import (
    Basis,
    basis_from_gram,
    basis_within,
    positive_eigenpairs,
)
from similarity_learn._shared.arrays import (
    EPS,
    Array,
    Matrix,
    indicator,
    inner,
    origin_near,
    scale_columns,
    subtract,
)
from similarity_learn._shared.memory import require_memory
from similarity_learn._shared.reporting import track
from similarity_learn._shared.rows import Rows

# If one starting vector for each class would leave room for fewer Krylov steps than this, a smaller
# number of random mixtures of the classes is used.
MIN_KRYLOV_STEPS = 6
N_RANDOM_VECTORS = 12  # random starting vectors, which converge to the leading principal axes


@dataclass(frozen=True)
class _CenteredRows:
    """Products with X = (rows - mean) * scale, computed so that sparse rows stay sparse.

    The scaled mean is split into ``origin + residual_mean``. Only the origin, which keeps the zeros
    of sparse rows, is subtracted from the rows. The products are corrected for the remainder.
    """

    rows: Rows  # already scaled
    origin: Array  # (n_features,)
    residual_mean: Array  # (n_features,)

    def read(self, block: slice) -> Matrix:
        """Return a block of rows, minus the origin."""
        return subtract(self.rows.read(block), self.origin)

    def combine(self, coefficients: Array) -> Array:
        """Return Xᵀ @ coefficients, (n_features, k)."""
        total = np.outer(-self.residual_mean, coefficients.sum(axis=0))
        for block in self.rows.blocks(at_least=256):
            total += self.read(block).T @ coefficients[block]
        return total

    def project(self, directions: Array) -> Array:
        """Return X @ directions, (n, k)."""
        parts = [self.read(block) @ directions for block in self.rows.blocks(at_least=256)]
        return np.asarray(np.concatenate(parts) - self.residual_mean @ directions)

    def products(self, others: Matrix) -> Array:
        """Return the inner products (m, n) of other scaled rows with these, both centred."""
        others = subtract(others, self.origin)
        parts = []
        for block in self.rows.blocks(at_least=1024):
            X = self.read(block)
            parts.append(inner(others, X) - X @ self.residual_mean)
        correction = self.residual_mean @ self.residual_mean - others @ self.residual_mean
        return np.asarray(np.hstack(parts) + correction[:, None])

    def gram(self) -> Array:
        """Return the inner products (n, n) of the rows minus the origin."""
        result = np.empty((len(self.rows), len(self.rows)))
        parts = self.rows.blocks(at_least=1024)
        for done, block in enumerate(parts):
            X = self.read(block)
            result[block, block] = inner(X, X)
            for earlier in parts[:done]:
                result[block, earlier] = inner(X, self.read(earlier))
                result[earlier, block] = result[block, earlier].T
        return result


def wide_basis(
    data: Dataset,
    marginals: Marginals,
    feature_scale: Array | None,
    center: bool,
    n_axes: int | None,
    seed: int,
) -> tuple[Basis, Array]:
    """Return a basis over the features, and the rows' coordinates (n, rank).

    The axes are kept as combinations of the rows. With ``n_axes`` the basis is approximate.
    """
    rows = data.rows.scaled(feature_scale)
    factors = 1.0 if feature_scale is None else feature_scale
    mean = marginals.mean if center else np.zeros(rows.n_features)
    some_rows = slice(None, None, 1 + len(rows) // 256)
    origin = origin_near(rows.read(some_rows)) if center else mean
    X = _CenteredRows(rows, origin, mean * factors - origin)
    if n_axes is not None:
        basis, coordinates = _krylov_basis(X, data, n_axes, seed)
        squares = marginals.variances + (marginals.mean - mean) ** 2
        trace = marginals.weight * float((squares * factors**2).sum())
        basis = replace(basis, mean_eigenvalue=trace / min(len(data) - center, rows.n_features))
    else:
        require_memory(7 * len(data) ** 2, f"The Gram matrix of {len(data):,} rows", "Use fewer.")
        basis, coordinates = basis_from_gram(X.gram(), data.sample_weight, center)
        basis = replace(basis, products=lambda new: X.products(scale_columns(new, feature_scale)))

    def expand_axes(coefficients: Array) -> Array:
        directions = X.combine(coefficients)
        return directions if feature_scale is None else directions * feature_scale[:, None]

    n_constant = int(np.count_nonzero(marginals.variances == 0))
    basis = replace(
        basis, mean=mean, expand_axes=expand_axes, n_constant=n_constant, indefinite=False
    )
    return basis, coordinates


def _krylov_basis(X: _CenteredRows, data: Dataset, n_axes: int, seed: int) -> tuple[Basis, Array]:
    """Approximate the basis within a block Krylov space of the Gram matrix.

    The starting vectors are the class indicators and some random vectors. Because of the first, the
    space contains the conjugate-gradient approximation of the discriminant for every ridge. Because
    of the second, it contains the leading principal axes.
    """
    n = len(data)
    size = min(n_axes, n)
    what = f"A basis for {n:,} rows of {X.rows.n_features:,} features"
    cure = "Fit on fewer rows, or reduce the features to a few thousand and stream."
    require_memory(4 * n * size, what, cure)
    rng = np.random.RandomState(seed)
    root = np.sqrt(data.sample_weight)[:, None]
    mixing = rng.standard_normal((data.n_codes, min(data.n_codes, size // MIN_KRYLOV_STEPS)))
    class_vectors = indicator(data.strata, np.ones(n), data.n_codes).T @ mixing
    block = root * np.hstack([class_vectors, rng.standard_normal((n, N_RANDOM_VECTORS))])
    vectors = np.empty((n, size), order="F")
    gram_vectors = np.empty((n, size), order="F")  # the Gram matrix times the vectors
    filled = 0
    for _ in track(range(max(size // block.shape[1], 1)), "basis"):
        block = _orthonormalize_against(block, vectors[:, :filled])[:, : size - filled]
        if block.shape[1] == 0:
            break
        new = slice(filled, filled + block.shape[1])
        vectors[:, new] = block
        gram_vectors[:, new] = X.project(X.combine(root * block))
        block = root * gram_vectors[:, new]
        filled = new.stop
    return basis_within(root * vectors[:, :filled], gram_vectors[:, :filled], data.sample_weight)


def _orthonormalize_against(block: Array, known: Array) -> Array:
    """Return an orthonormal basis of the part of ``block`` (n, k) that is ⟂ ``known``.

    The columns of ``known`` are orthonormal.
    """
    for _ in range(2):  # a single pass leaves rounding errors, which later steps amplify
        noise = 1e3 * EPS * float(np.vdot(block, block))
        block = block - known @ (known.T @ block)
        eigenvalues, rotation, _ = positive_eigenpairs(block.T @ block, noise)
        block = block @ (rotation / np.sqrt(eigenvalues))
        if len(eigenvalues) == 0:
            break
    return block
