"""The adapter's search: closed forms, then gradient steps, judged by ranking held-out queries."""

from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from similarity_learn._learners.solve.closed_form.blend import Blend
from similarity_learn._learners.solve.search.selection import Candidate, best_of, select
from similarity_learn._shared.arrays import Array, Matrix, Sparse, dense
from similarity_learn._shared.nearest import CosineIndex
from similarity_learn._shared.rows import Rows
from similarity_learn._shared.splits import Split, first_folds
from similarity_learn.retrieval._maps import MapMaker, Recipe
from similarity_learn.retrieval._moves import ANGLES, turned
from similarity_learn.retrieval._task import Task, ndcg

# Judgements of a few hundred queries want the largest ridge and tether, and thousands the least.
CLOSED_FORMS = tuple(
    Recipe(blend, reg)
    for reg in (1.0, 3.0, 0.3)
    for blend in (Blend(1.0, 1.0), Blend(0.0, 1.0), Blend(1.0, 0.1))
)
REFINEMENTS = ((10.0, 1.0, 10), (3.0, 1.0, 10))  # (tether, softness, steps)
# Queries with several relevant documents may want a softer softmax, which needs more steps.
SOFT_REFINEMENT = (4.0, 1.6, 20)
SEVERAL_RELEVANT = 1.5  # for the mean query
NO_CHANGE = Recipe()
NARROWING_ONLY = Recipe(Blend(0.0, 0.0, 1.0))
ENOUGH_QUERIES = 1000  # held out, after which no further fold is made
COSTLY_QUERIES = 250  # on which refinements are compared, and a mined pool is searched
CHANGE = 0.3  # the penalty of any change, in standard errors


class Choice(NamedTuple):
    """A recipe, and the held-out queries' mean nDCG without it and with it."""

    recipe: Recipe
    baseline_score: float
    validation_score: float
    angle: float = 0.0  # by which the judged documents then turn


@dataclass(frozen=True, eq=False)
class QueryFold:
    """Makes maps from some queries, and ranks the pool for the others."""

    maker: MapMaker
    held_out: Task
    training: Array
    numbers: Array  # of the held-out queries, among all

    @property
    def n_cases(self) -> int:
        """How many queries are held out."""
        return len(self.held_out)

    def scores(self, recipe: Recipe, documents: Matrix, gains: Sparse) -> Array:
        """Return each held-out query's nDCG among some documents."""
        output = self.maker.make(recipe)
        queries = output(Rows(self.held_out.queries), np.float64)
        return ndcg(queries, CosineIndex.of(self.maker.indexed(output, documents)), gains)

    def moved_scores(self, recipe: Recipe, documents: Matrix, gains: Sparse) -> Array:
        """Return the same, (len(ANGLES), n), after the training queries have moved documents."""
        output = self.maker.make(recipe)
        rows = np.array(dense(self.maker.indexed(output, documents)), self.held_out.queries.dtype)
        judging = gains[self.training]
        judged = np.unique(judging.indices)
        start = rows[judged]
        seen, asked = (
            output(Rows(t.queries), np.float64) for t in (self.maker.task, self.held_out)
        )
        scores = []
        for angle in ANGLES:
            rows[judged] = turned(start, seen, judging[:, judged], angle)
            scores.append(ndcg(asked, CosineIndex.of(rows), gains[self.numbers]))
        return np.array(scores)


def choose(
    maker: MapMaker, splits: list[Split], documents: Matrix, gains: Sparse, moves: bool
) -> Choice:
    """Choose a recipe for ``maker``'s task, whose pool came from all these documents."""
    task = maker.task
    all_folds = (
        QueryFold(replace(maker, task=task.take(train)), task.take(held), train, held)
        for train, held in ((train, held[:ENOUGH_QUERIES]) for train, held in splits)
    )
    folds = first_folds(all_folds, ENOUGH_QUERIES if task.negatives is None else COSTLY_QUERIES)

    @cache
    def in_pool(fold: QueryFold, recipe: Recipe) -> Array:
        return fold.scores(recipe, fold.held_out.documents, fold.held_out.gains)

    def evaluate(fold: QueryFold, recipes: list[Recipe]) -> dict[Recipe, float]:
        return {recipe: float(in_pool(fold, recipe).mean()) for recipe in recipes}

    least = best = NO_CHANGE if maker.n_components is None else NARROWING_ONLY
    if maker.maps_documents:
        best = select([*map(Candidate, [*CLOSED_FORMS, least])], folds, evaluate)[0].settings
    refined = [Recipe(best.blend, best.reg, *steps) for steps in REFINEMENTS]
    if gains.nnz > SEVERAL_RELEVANT * gains.shape[0]:
        refined.append(Recipe(best.blend, best.reg, *SOFT_REFINEMENT))
    costly_folds = first_folds(folds, COSTLY_QUERIES)
    steps = select([*map(Candidate, refined)], costly_folds, evaluate)[0].settings
    # Unjudged documents as negatives can hide the steps' gain, so both kinds meet the closed form.
    finalists = [*map(Candidate, [steps, steps._replace(judged_only=True), best])]
    best = select(finalists, costly_folds, evaluate)[0].settings

    # A mined pool lacks the documents that only a new map brings near, and so flatters it.
    scores = {}
    for recipe in dict.fromkeys([NO_CHANGE, least, best]):
        parts = [
            in_pool(fold, recipe)
            if task.negatives is None
            else fold.scores(recipe, documents, gains[fold.numbers])
            for fold in folds
        ]
        scores[recipe] = float(np.concatenate(parts).mean())
    finalists = [Candidate(least), Candidate(best, CHANGE)]
    n_cases = sum(fold.n_cases for fold in folds)
    best = best_of(finalists, scores, n_cases)
    by_angle = {0.0: scores[best]}
    if moves:
        moved = np.hstack([fold.moved_scores(best, documents, gains) for fold in folds])
        by_angle |= dict(zip(ANGLES, moved.mean(axis=1).tolist(), strict=True))
    angle = best_of(
        [Candidate(angle, CHANGE * bool(angle)) for angle in by_angle], by_angle, n_cases
    )
    return Choice(best, scores[NO_CHANGE], by_angle[angle], angle)
