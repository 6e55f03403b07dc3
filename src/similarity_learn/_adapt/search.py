"""The adapter's search: closed forms, then gradient steps, judged by ranking held-out queries."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._closed_form.blend import Blend
from .._features.linear_output import LinearOutput
from .._search.halving import successive_halving
from .._utils.arrays import Array, Matrix, Sparse
from .._utils.matches import Gallery
from .._utils.rows import Rows
from .maps import MapMaker, Recipe
from .task import Task, ndcg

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
# A change must gain this much nDCG, and this many standard errors of that gain.
MIN_GAIN = 0.005
MIN_STANDARD_ERRORS = 0.75

Split = tuple[Array, Array]  # the numbers of the training and of the held-out queries


class Choice(NamedTuple):
    """A recipe, and the held-out queries' mean nDCG without it and with it."""

    recipe: Recipe
    baseline_score: float
    validation_score: float


@dataclass(frozen=True, eq=False)
class QueryFold:
    """Makes maps from some queries, and ranks the pool for the others."""

    maker: MapMaker
    held_out: Task
    numbers: Array  # of the held-out queries, among all

    @property
    def n_cases(self) -> int:
        """How many queries are held out."""
        return len(self.held_out)

    def scores(self, output: LinearOutput, documents: Matrix, gains: Sparse) -> Array:
        """Return each held-out query's nDCG among some documents."""
        queries = output(Rows(self.held_out.queries), np.float64)
        return ndcg(queries, self.maker.gallery(output, Rows(documents)), gains)


def choose(maker: MapMaker, splits: list[Split], documents: Matrix, gains: Sparse) -> Choice:
    """Choose a recipe for ``maker``'s task, whose pool came from all these documents."""
    folds = _folds(maker, splits)
    least = NO_CHANGE if maker.n_components is None else NARROWING_ONLY
    scores: dict[tuple[QueryFold, Recipe], Array] = {}

    def evaluate(fold: QueryFold, recipes: list[Recipe]) -> dict[Recipe, float]:
        pool = fold.held_out
        for recipe in recipes:
            if (fold, recipe) not in scores:
                output = fold.maker.make(recipe)
                scores[fold, recipe] = fold.scores(output, pool.documents, pool.gains)
        return {recipe: float(scores[fold, recipe].mean()) for recipe in recipes}

    best = least
    if maker.maps_documents:
        best = successive_halving([*CLOSED_FORMS, least], folds, evaluate, id)[0].candidate
    refined = [Recipe(best.blend, best.reg, *steps) for steps in REFINEMENTS]
    if gains.nnz > SEVERAL_RELEVANT * gains.shape[0]:
        refined.append(Recipe(best.blend, best.reg, *SOFT_REFINEMENT))
    n_cases = np.cumsum([fold.n_cases for fold in folds])
    first_folds = folds[: int(np.searchsorted(n_cases, COSTLY_QUERIES)) + 1]
    best = successive_halving([*refined, best], first_folds, evaluate, id)[0].candidate

    def per_query(recipe: Recipe) -> Array:
        # A mined pool lacks the documents that only a new map brings near, and so flatters it.
        if maker.task.negatives is not None:
            fold = folds[0]
            if recipe == NO_CHANGE:
                return ndcg(fold.held_out.queries, Gallery.of(documents), gains[fold.numbers])
            return fold.scores(fold.maker.make(recipe), documents, gains[fold.numbers])
        for fold in folds:
            evaluate(fold, [recipe])
        return np.concatenate([scores[fold, recipe] for fold in folds])

    found = {recipe: per_query(recipe) for recipe in dict.fromkeys([NO_CHANGE, least, best])}
    gain = found[best] - found[least]
    if gain.mean() < max(MIN_GAIN, MIN_STANDARD_ERRORS * gain.std() / np.sqrt(len(gain))):
        best = least
    return Choice(best, float(found[NO_CHANGE].mean()), float(found[best].mean()))


def _folds(maker: MapMaker, splits: list[Split]) -> list[QueryFold]:
    """Return the first folds, until they hold out enough queries."""
    enough = ENOUGH_QUERIES if maker.task.negatives is None else COSTLY_QUERIES
    folds: list[QueryFold] = []
    for train, held_out in splits:
        held_out = held_out[:ENOUGH_QUERIES]
        part = MapMaker(maker.task.take(train), maker.maps_documents, maker.n_components)
        folds.append(QueryFold(part, maker.task.take(held_out), held_out))
        if sum(fold.n_cases for fold in folds) >= enough:
            break
    return folds
