"""A plot of a new row beside its most similar training cases."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from similarity_learn._shared.checks import params as check
from similarity_learn._shared.types import MatrixLike
from similarity_learn._tables.estimators import SimilarCasesClassifier, SimilarCasesRegressor
from similarity_learn._tables.explanation import Explanation, columns_of, headline_of, table_of
from similarity_learn.plot._common import axes_for, styled

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(eq=False)
class CasesDisplay:
    """A table of the similar cases for one row of an ``Explanation``.

    Each value is shaded by how much its column contributes to the case's distance from the row.
    """

    explanation: Explanation
    row: int = 0

    @classmethod
    def from_estimator(
        cls,
        estimator: SimilarCasesClassifier | SimilarCasesRegressor,
        X: MatrixLike,
        *,
        n_neighbors: int = 5,
        ax: Axes | None = None,
        **style: object,
    ) -> Self:
        """Plot the first row of X. ``style`` goes to ``imshow``."""
        if not hasattr(estimator, "explain"):
            raise TypeError("This plot needs a SimilarCasesClassifier or SimilarCasesRegressor.")
        return cls(estimator.explain(X, n_neighbors)).plot(ax, **style)

    def plot(self, ax: Axes | None = None, **style: object) -> Self:
        """Draw on one axes."""
        explanation = self.explanation
        row = check.integer("row", self.row, least=0)
        if row >= len(explanation):
            raise ValueError(
                f"row={row} is beyond the explanation's {len(explanation)} rows. Lower it."
            )
        cases, outcomes, distances, *lines = table_of(explanation, row)
        shares = explanation.shares[row][:, columns_of(explanation, row)].T
        self.ax_ = axes_for(ax, size=(3.5 + 1.4 * shares.shape[1], 1.6 + 0.35 * len(lines)))
        self.figure_ = self.ax_.figure
        limits = {} if "norm" in style else {"vmin": 0, "vmax": 1.5}  # keeps black text legible
        self.ax_.imshow(shares, **styled(style, cmap="Oranges", aspect="auto", **limits))
        text_style = {"parse_math": False, "fontsize": "small"}
        for i, line in enumerate(lines):
            for j, text in enumerate(line[2:]):
                self.ax_.text(j, i, text, ha="center", va="center", **text_style)
        columns = list(zip(cases, outcomes, distances, strict=True))[2:]
        headers = [
            f"{case}\noutcome {outcome}\ndistance {distance}" for case, outcome, distance in columns
        ]
        self.ax_.set_xticks(range(len(headers)), headers, **text_style)
        self.ax_.set_yticks(
            range(len(lines)), [f"{line[0]}: {line[1]}" for line in lines], **text_style
        )
        self.ax_.set_title("\n".join(headline_of(explanation, row)), parse_math=False)
        self.ax_.set_xlabel("Shading: the column's share in what sets the case apart")
        return self
