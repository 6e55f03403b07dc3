"""Which settings are open for each learner, and the values that the search tries."""

from dataclasses import dataclass, replace
from itertools import product

from .._closed_form.blend import Blend
from .._closed_form.problem import Candidate
from .._data.dataset import Dataset
from .._data.marginals import Marginals
from .._features import unseen
from .._features.kernel import KernelMap
from .._features.scaling import Standardize
from .._features.space import FeatureMap, FeatureParams, FixedParams
from .._refine.energy import EnergyParams
from .._refine.lbfgs import Loss
from .._refine.neighbor_loss import NeighborLoss
from .folds import MAX_KERNEL_FOLD_ROWS, N_FOLDS

# In every grid the first value is the choice where nothing can be validated.
# Pixels of digits want a ridge near 1, and faces one a hundred times smaller.
REGS = (0.1, 0.3, 0.03, 1.0, 0.01, 3.0, 0.002)
USUAL_REGS = (0.01, 0.03, 0.1)
COARSE_REGS = (0.3, 0.01)
REG_REACH = 11  # the full grid has the ridges within this factor of the best coarse one
SHARES = (1.0, 0.3, 3.0, 0.0)  # of the whitened metric and the identity, beside the discriminant
BLENDS = (
    *(Blend(1.0, whitened, identity) for whitened, identity in product((1.0, 0.0), repeat=2)),
    *(
        Blend(1.0, whitened, identity, flat=True)
        for whitened, identity in product(SHARES, repeat=2)
    ),
    Blend(0.0, 1.0, 0.0),
    Blend(0.0, 0.0, 1.0),
)
# Enough of them to tell good features from bad
COARSE_BLENDS = (
    Blend(1.0, 1.0, 1.0),
    Blend(1.0, 0.0, 0.0, flat=True),
    Blend(1.0, 1.0, 0.0, flat=True),
    Blend(1.0, 0.0, 1.0, flat=True),
    Blend(0.0, 0.0, 1.0),
)
IDENTITY = Blend(0.0, 0.0, 1.0)
LOCAL_NEIGHBORS = 3  # few enough to stay within one mode of a class
MAX_PAPER_COMPONENTS = 256  # Algorithm 1's time grows with each
# Principal axes of a kernel that an open blend keeps beside the discriminant of the classes
SKETCH_AXES = 200
PAIR_SKETCH_AXES = 300  # pairs give no discriminant to keep
# IEM's tethers. The second all but keeps the start, which suits few rows of many features.
TETHERS = (0.1, 10.0)
# The closed form by which the kernel is chosen, when IEM starts elsewhere
KERNEL_CHOICE_REG = 0.1
KERNEL_CHOICE_BLEND = Blend(whitened=0.1)


@dataclass(frozen=True)
class SearchSpace:
    """What the user fixed. None leaves a setting open."""

    scalings: tuple[Standardize, ...]
    solvers: tuple[str, ...]
    reg: float | None = None
    n_components: int | None = None
    blend: Blend | None = None
    tries_local: bool = True  # whether to try whitening along a local graph
    n_axes: int | None = None  # of a kernel's sketch; None is the whole space
    keep_unseen: bool = False
    has_few_rows: bool = False  # so few that most directions are unseen
    offsets: tuple[float, ...] = (0.0,)  # to try with a blend that is open
    reg_factor: float = 1.0  # from the reg that was validated to that of the final fit
    losses: tuple[Loss | None, ...] = (None,)  # with which to refine the closed form

    @property
    def needs_rows(self) -> bool:
        """Whether a solve needs rows, and not only their moments."""
        several = len(self.scalings) > 1 or len(self.solvers) > 1
        if several or self.reg is None or self.losses != (None,):
            return True
        if self.solvers != ("blend",):
            return self.n_components is None
        return self.blend is None or self.blend.n_neighbors is not None or self.blend.offset > 0

    @property
    def searches_blend(self) -> bool:
        """Whether the blend is open."""
        return self.solvers[0] == "blend" and self.blend is None

    def _blends(self, blends: tuple[Blend, ...]) -> list[Blend]:
        """With few rows, no change comes first, and no blend may drop the unseen directions."""
        if not self.has_few_rows:
            return list(blends)
        return [IDENTITY, *(blend for blend in blends if blend.full_rank and blend != IDENTITY)]

    def coarse_grid(self, features: FeatureParams, n_classes: int) -> list[Candidate]:
        """Return a few candidates of the first solver, by which to judge some features."""
        regs = COARSE_REGS if self.reg is None else (self.reg,)
        if self.solvers[0] != "blend":
            return self._paper_grid(features, self.solvers[0], regs, n_classes)
        extremes = dict.fromkeys([self.offsets[0], self.offsets[-1]])
        blends = [
            blend._replace(offset=h) for h in extremes for blend in self._blends(COARSE_BLENDS)
        ]
        blends = blends if self.blend is None else [self.blend]
        return [Candidate(features, "blend", reg, None, blend) for reg in regs for blend in blends]

    def blend_grid(self, coarse: Candidate) -> list[Candidate]:
        """Return every blend, with all its columns, at the ridges near a coarse candidate's."""
        if self.solvers[0] != "blend":
            return []
        assert coarse.blend is not None
        near = [reg for reg in REGS if reg / REG_REACH < coarse.reg < reg * REG_REACH]
        regs = near if self.reg is None else [self.reg]
        if self.blend is not None:
            return [coarse._replace(reg=reg) for reg in regs]
        blends = [blend._replace(offset=coarse.blend.offset) for blend in self._blends(BLENDS)]
        grid = [coarse._replace(reg=reg, blend=blend) for reg in regs for blend in blends]
        if self.tries_local:
            whitening = [
                b._replace(n_neighbors=LOCAL_NEIGHBORS) for b in blends if any(b.weights[:3])
            ]
            regs = sorted(regs)[:: 1 + (len(regs) > 2)]
            grid += [coarse._replace(reg=reg, blend=blend) for reg in regs for blend in whitening]
        return grid

    def paper_grid(self, features: FeatureParams, n_classes: int, reg: float) -> list[Candidate]:
        """Return the candidates of the paper's solvers.

        They seldom beat the blend, so as its rivals they get one try each, at its ridge ``reg``.
        """
        if self.solvers[0] == "blend":
            rivals = self.solvers[1:]
            return [self._paper_grid(features, solver, (reg,), n_classes)[0] for solver in rivals]
        regs = REGS if self.reg is None else (self.reg,)
        return [c for s in self.solvers for c in self._paper_grid(features, s, regs, n_classes)]

    def _paper_grid(
        self, features: FeatureParams, solver: str, regs: tuple[float, ...], n_classes: int
    ) -> list[Candidate]:
        """Return one solver of the paper at each ridge and each n_components."""
        counts = [self.n_components] if self.n_components else _component_counts(n_classes, solver)
        return [Candidate(features, solver, reg, d) for reg in regs for d in counts]


def _component_counts(n_classes: int, solver: str) -> list[int]:
    """Return the n_components to try for a solver of the paper; never one, where ρ is ±1."""
    c = min(max(n_classes - 1, 2), MAX_PAPER_COMPONENTS // 2)
    # Eq. 43 has c useful directions. Algorithm 1 goes on finding some beyond them.
    likeliest = [c, 2 * c] if solver == "ratio_trace" else [2 * c, c]
    counts = [*likeliest, 3 * c, *(2**power for power in range(1, 8))]
    return list(dict.fromkeys(min(d, MAX_PAPER_COMPONENTS) for d in counts))


def _scalings(
    feature_map: FeatureMap, standardize: Standardize | None, is_free: bool
) -> tuple[Standardize, ...]:
    """Return the values of ``standardize`` to try; None leaves it open."""
    if standardize is not None:
        return (standardize,)
    return feature_map.scalings if is_free else (False,)


def csml_search_space(
    data: Dataset,
    feature_map: FeatureMap,
    fixed: FixedParams,
    *,
    solvers: tuple[str, ...],
    reg: float | None,
    n_components: int | None,
    blend: Blend | None,
    n_axes: int | None,
    keep_unseen: bool,
    standardize: Standardize | None,
    refine: bool | None,
) -> SearchSpace:
    """Return what CSML and KernelCSML search."""
    searches_blend = "blend" in solvers and blend is None
    default_graph = fixed.has_default_graph(data)
    if "blend" in solvers and not default_graph:
        # Algorithm 1 costs a factorisation every few steps here: too much for a rival.
        solvers = tuple(solver for solver in solvers if solver != "orthogonal")
    losses: tuple[Loss | None, ...] = (NeighborLoss(),) if refine else (None,)
    if refine is None and searches_blend:
        losses = (None, NeighborLoss())
    return SearchSpace(
        # The user's radius, width and neighbours refer to distances in the rows as given.
        _scalings(feature_map, standardize, fixed.has_default_rules and searches_blend),
        solvers,
        reg,
        n_components,
        blend,
        tries_local=default_graph,
        n_axes=n_axes,
        keep_unseen=keep_unseen,
        offsets=data.supervision.offsets if fixed.center else (0.0,),
        losses=losses,
    )


def with_unseen(space: SearchSpace, data: Dataset, meets_new_rows: bool) -> SearchSpace:
    """Let an open blend keep the unseen directions, if its output will compare new rows."""
    n_features = data.rows.n_features
    if not (space.searches_blend and meets_new_rows and n_features <= unseen.MAX_FEATURES):
        return space
    n_rows = data.n_distinct
    if space.n_components and space.n_components < min(n_rows, n_features):
        return space
    if n_rows <= n_features:
        # A few rows say little about each feature's spread, so the features as given come first.
        scalings = tuple(sorted(space.scalings, key=bool))
        return replace(
            space, scalings=scalings, solvers=("blend",), keep_unseen=True, has_few_rows=True
        )
    if (Marginals.of(data).variances == 0).any():
        return replace(space, solvers=("blend",), keep_unseen=True)
    return space


def with_sketch(
    space: SearchSpace, feature_map: KernelMap, data: Dataset, may_choose: bool = True
) -> SearchSpace:
    """Confine an open blend to a sketch of the kernel's space, if the rows are many."""
    if space.n_axes is not None and not feature_map.allows_sketch:
        raise ValueError(
            "blend['n_axes'] needs the 'rbf', 'exponential' or 'laplacian' kernel, the default "
            "graphs, centring and no pca_components. Leave it out."
        )
    n_axes = SKETCH_AXES if data.supervision.judges_all_pairs else PAIR_SKETCH_AXES
    is_open = may_choose and space.searches_blend and (space.n_components or 0) <= n_axes // 2
    if is_open and feature_map.can_sketch(data, n_axes):
        return replace(space, solvers=("blend",), n_axes=n_axes)
    return space


def kernel_reg_factor(data: Dataset, n_landmarks: int) -> float:
    """Rows beyond the landmarks raise the unit of reg. Return what keeps the validated ridge."""
    n_validated = max(n_landmarks, MAX_KERNEL_FOLD_ROWS * N_FOLDS // (N_FOLDS - 1))
    return min(1, n_validated / data.n_distinct)


def iem_search_space(
    data: Dataset,
    feature_map: KernelMap,
    energy: EnergyParams,
    *,
    init: str,
    reg: float | None,
    n_components: int | None,
    blend: Blend | None,
    n_axes: int | None,
    standardize: Standardize | None,
    validate_tether: bool,
) -> SearchSpace:
    """Return what IEM searches. Its start is validated whole, and narrowed afterwards."""
    scalings = _scalings(feature_map, standardize, blend is None and init != "given")
    if init != "discriminant":
        return SearchSpace(
            scalings, ("blend",), KERNEL_CHOICE_REG, blend=KERNEL_CHOICE_BLEND, losses=(energy,)
        )
    has_classes = data.supervision.judges_all_pairs
    is_narrow = n_components is not None and n_components < data.n_strata
    losses: tuple[Loss, ...] = (energy,)
    # Refining may overfit where the rows are few, and the start has room to part them.
    may_overfit = not is_narrow and len(data.deduplicate()) <= MAX_KERNEL_FOLD_ROWS
    if validate_tether and blend is None and may_overfit:
        losses = tuple(replace(energy, tether=tether) for tether in TETHERS)
    if blend is None and is_narrow and has_classes and data.n_strata > 2:
        # How compact the classes are predicts the result better than the narrowed start does.
        blend = Blend(flat=True)
    space = SearchSpace(scalings, ("blend",), reg, None, blend, has_classes, n_axes, losses=losses)
    # In few columns the refinement needs the whole space to place the rows.
    return with_sketch(space, feature_map, data, may_choose=n_components is None)


def settled_search_space(loss: Loss) -> SearchSpace:
    """Return the one candidate of a warm start, which has its kernel and solves no closed form."""
    return SearchSpace((False,), ("blend",), reg=0.0, blend=Blend(), losses=(loss,))
