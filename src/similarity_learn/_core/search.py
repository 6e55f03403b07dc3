"""The choice of every setting that was left at "auto"."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from operator import attrgetter
from typing import TypeVar

import numpy as np

from .arrays import Array
from .blend import Blend
from .folds import Fold
from .judges import Judge
from .race import Result, race
from .space import FeatureMap, Settings, Space, View

# In every grid the first value is the choice where nothing can be validated.
REGS = (0.1, 0.3, 0.03, 1.0, 0.01, 3.0, 0.002)
COARSE_REGS = (0.1, 1.0, 0.01, 0.002)
SHARES = (1.0, 0.3, 3.0, 0.0)
BLENDS = (
    *(Blend(1.0, w, i) for w, i in product((1.0, 0.0), repeat=2)),
    *(Blend(1.0, w, i, flat=True) for w, i in product(SHARES, repeat=2)),
    Blend(0.0, 1.0, 0.0),
    Blend(0.0, 0.0, 1.0),
)
LOCAL_NEIGHBORS = 3
SHORTLIST = 3
SMALL_FOLD = 600  # rows; up to here, factorisations are cheap
SINGLE_PRECISION_ENTRIES = 200_000

T = TypeVar("T")
Family = Callable[[Settings], Hashable]
Stage = tuple[str, list[Result[Settings]]]


@dataclass(frozen=True)
class Request:
    """What the user fixed. None leaves a setting open."""

    views: dict[bool, list[View]]  # by standardize; the lists run through gamma in step
    solvers: tuple[str, ...]
    reg: float | None = None
    n_components: int | None = None
    blend: Blend | None = None
    local: bool = True  # whether to try whitening along a local graph

    @property
    def is_open(self) -> bool:
        settled = self.blend if self.solvers == ("blend",) else self.n_components
        return len(self.all_views) * len(self.solvers) > 1 or self.reg is None or settled is None

    @property
    def all_views(self) -> list[View]:
        return [view for views in self.views.values() for view in views]

    @property
    def has_several_gammas(self) -> bool:
        return len(self.all_views) > len(self.views)

    def views_beside(self, view: View) -> list[View]:
        """Return the view at the same step of gamma for each scaling of the features."""
        step = self.views[view.standardize].index(view)
        return [views[step] for views in self.views.values()]

    def candidates(self, views: list[View], n_classes: int, coarse: bool = False) -> list[Settings]:
        regs = (self.reg,) if self.reg is not None else COARSE_REGS if coarse else REGS
        blends = list(BLENDS) if self.blend is None else [self.blend]
        if self.blend is None and self.local and not coarse:
            blends += [blend._replace(n_neighbors=LOCAL_NEIGHBORS) for blend in BLENDS[:-1]]
        found = []
        for solver, view, reg in product(self.solvers[: 1 if coarse else None], views, regs):
            if solver == "blend":
                found += [Settings(view, solver, reg, self.n_components, b) for b in blends]
            elif solver == self.solvers[0] or (view == views[0] and reg in (regs[0], 1.0)):
                widths = [self.n_components] if self.n_components else _widths(n_classes, solver)
                if solver != self.solvers[0]:  # as a rival to the blend, it gets a few tries
                    widths = widths[:2]
                found += [Settings(view, solver, reg, width) for width in widths]
        return found


def _widths(n_classes: int, solver: str) -> list[int]:
    """Return the dimensions to try for a solver of the paper; never one, where ρ is ±1."""
    c = min(max(n_classes - 1, 2), 128)
    first = [c, 2 * c] if solver == "ratio_trace" else [2 * c, c]
    widths = [*first, 3 * c, *(2**power for power in range(1, 8))]
    return list(dict.fromkeys(min(width, 256) for width in widths))


def choose(
    request: Request, feature_map: FeatureMap, folds: list[Fold], n_classes: int
) -> tuple[Settings, list[Stage]]:
    """Return the best settings, and every race that led to them."""
    stages: list[Stage] = []

    def run(name: str, candidates: list[Settings], family: Family) -> list[Settings]:
        if len(candidates) < 2 or not folds:
            return candidates
        stages.append((name, race(candidates, folds, partial(evaluate, feature_map), family)))
        return [result.candidate for result in stages[-1][1]]

    views = request.all_views
    if request.has_several_gammas:
        best = run("gamma", _gamma_candidates(request, folds, n_classes), attrgetter("view"))[0]
        views = request.views_beside(best.view)
    candidates = request.candidates(views, n_classes)
    if costly := [candidate for candidate in candidates if _costly(candidate)]:
        # They are ranked at their full width first, where that is cheap.
        ranked = run("shortlist", _unbounded(costly), _family)[:SHORTLIST]
        shortlist = [candidate._replace(n_components=request.n_components) for candidate in ranked]
        candidates = shortlist + [candidate for candidate in candidates if not _costly(candidate)]
    return run("final", candidates, _family)[0], stages


def _gamma_candidates(request: Request, folds: list[Fold], n_classes: int) -> list[Settings]:
    """Return a coarse grid at every gamma; on large folds, for one scaling of the features."""
    small = bool(folds) and len(folds[0].train) <= SMALL_FOLD
    views = request.all_views if small else next(iter(request.views.values()))
    candidates = request.candidates(views, n_classes, coarse=True)
    cheap = [candidate for candidate in candidates if not _costly(candidate)]
    return cheap if cheap and (request.n_components or 0) < n_classes else _unbounded(candidates)


def _costly(candidate: Settings) -> bool:
    """Whether it narrows a blend of full rank, which takes an eigendecomposition of its own."""
    return bool(candidate.n_components and candidate.blend and candidate.blend.full_rank)


def _unbounded(candidates: list[Settings]) -> list[Settings]:
    return [c._replace(n_components=None) if c.blend else c for c in candidates]


def _family(candidate: Settings) -> Hashable:
    return candidate.view, _factorisation(candidate), candidate.reg


def _factorisation(candidate: Settings) -> tuple[str, int | None]:
    return candidate.solver, candidate.blend.n_neighbors if candidate.blend else None


def _grouped(
    candidates: Iterable[Settings], key: Callable[[Settings], T]
) -> dict[T, list[Settings]]:
    groups = defaultdict(list)
    for candidate in candidates:
        groups[key(candidate)].append(candidate)
    return groups


def evaluate(
    feature_map: FeatureMap, fold: Fold, candidates: list[Settings]
) -> dict[Settings, float]:
    """Score candidates on one fold, with one factorisation for all that can share it."""
    scores: dict[Settings, float] = {}
    by_view = _grouped(candidates, lambda candidate: candidate.view)
    for view, space, probe in feature_map.fold_spaces(fold.train, fold.probe, list(by_view)):
        for (solver, _), group in _grouped(by_view[view], _factorisation).items():
            scorer = _score_blends if solver == "blend" else _score_paper
            scores.update(scorer(space, probe, fold.judge, group))
    return scores


def score_embedding(judge: Judge, embedded: Array) -> float:
    """Score the probe rows as one candidate maps them."""
    embedded = embedded / (np.sqrt(np.vdot(embedded, embedded) / len(embedded)) or 1)
    return float(judge.score([judge.products(embedded)], np.ones((1, 1)))[0])


def _score_paper(
    space: Space, probe: Array, judge: Judge, candidates: list[Settings]
) -> Iterator[tuple[Settings, float]]:
    for reg, group in _grouped(candidates, lambda candidate: candidate.reg).items():
        # A longer solution starts with the shorter ones.
        longest = min(max(candidate.n_components or 0 for candidate in group), space.basis.rank)
        embedded = probe @ space.solve_paper(group[0].solver, reg, longest)[1]
        for candidate in group:
            yield candidate, score_embedding(judge, embedded[:, : candidate.n_components])


def _score_blends(
    space: Space, probe: Array, judge: Judge, candidates: list[Settings]
) -> Iterator[tuple[Settings, float]]:
    frame = space.frame(_factorisation(candidates[0])[1])
    if frame.axes is not None and any(candidate.n_components is None for candidate in candidates):
        turned = probe @ frame.axes
    else:
        turned = probe
    dtype = np.float32 if probe.size > SINGLE_PRECISION_ENTRIES else np.float64
    unit = np.sqrt(space.basis.variances.sum() / space.basis.weight)  # keeps float32 in range
    turned, identity = (turned / unit).astype(dtype), None
    for reg, group in _grouped(candidates, lambda candidate: candidate.reg).items():
        terms = frame.terms(reg)
        width = group[0].n_components
        needed = min(width or 2, space.basis.rank)
        blends = {
            candidate: candidate.blend
            for candidate in group
            if candidate.blend and (candidate.blend.full_rank or len(terms.shares) >= needed)
        }
        if width is not None:
            for candidate, blend in blends.items():
                vectors = frame.solve(terms, blend)[1][:, :width]
                yield candidate, score_embedding(judge, probe @ vectors)
        elif blends:
            identity = identity or judge.products(turned)
            gain = unit * np.sqrt(space.basis.weight)
            separated = turned @ (gain * terms.vectors).astype(dtype)
            parts = [  # in the order of ``Blend.weights``
                judge.products(separated),
                judge.products(separated * np.sqrt(terms.shares).astype(dtype)),
                judge.products(turned * (gain * terms.diagonal).astype(dtype)),
                identity,
            ]
            mixtures = np.array([blend.weights for blend in blends.values()]) @ terms.units
            mixtures *= np.array([1 / space.basis.weight] * 3 + [unit**2])
            yield from zip(blends, judge.score(parts, mixtures.astype(dtype)).tolist(), strict=True)
