"""The record of a search, as ``search_results_`` shows it."""

from collections.abc import Sequence
from typing import Any

from ._core.race import Result


def search_table(stages: Sequence[tuple[str, Sequence[Result[Any]]]]) -> dict[str, list[Any]]:
    """Return columns of equal length, stage by stage and best first within each."""
    rows = [(name, result) for name, results in stages for result in results]
    return {
        "stage": [name for name, _ in rows],
        "params": [result.candidate.as_params() for _, result in rows],
        "score": [result.score for _, result in rows],
        "n_folds": [result.n_folds for _, result in rows],
    }
