"""Which settings are open for each learner, and the values that the search tries."""

from dataclasses import dataclass, replace
from itertools import product

from .._closed_form.blend import Blend
from .._closed_form.problem import Candidate
from .._data.dataset import Dataset
from .._features.space import FeatureMap, FeatureParams, FixedParams
from .._refine.energy import EnergyParams
from .._refine.lbfgs import Loss
from .folds import MAX_KERNEL_FOLD_ROWS, N_FOLDS

# In every grid the first value is the choice where nothing can be validated.
# Pixels of digits want a ridge near 1, and faces one a hundred times smaller.
REGS = (0.1, 0.3, 0.03, 1.0, 0.01, 3.0, 0.002)
COARSE_REGS = (0.1, 1.0, 0.01, 0.002)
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
LOCAL_NEIGHBORS = 3  # few enough to stay within one mode of a class
# The paper's solvers seldom beat the blend, so as its rivals they get this many n_components, at the
# first ridge and this one.
RIVAL_COUNTS = 2
RIVAL_REG = 1.0
MAX_PAPER_COMPONENTS = 256  # Algorithm 1's time grows with each
# IEM's tethers. The second all but keeps the start, which suits few rows of many features.
TETHERS = (0.1, 10.0)
# The closed form by which the kernel is chosen, when IEM starts elsewhere
KERNEL_CHOICE_REG = 0.1
KERNEL_CHOICE_BLEND = Blend(whitened=0.1)


@dataclass(frozen=True)
class SearchSpace:
    """What the user fixed. None leaves a setting open."""

    features: list[list[FeatureParams]]  # a list for each scaling; they run through gamma in step
    solvers: tuple[str, ...]
    reg: float | None = None
    n_components: int | None = None
    blend: Blend | None = None
    tries_local: bool = True  # whether to try whitening along a local graph
    reg_factor: float = 1.0  # from the reg that was validated to that of the final fit
    losses: tuple[Loss, ...] = ()  # with which to refine the closed form

    @property
    def all_features(self) -> list[FeatureParams]:
        """Every scaling at every gamma."""
        return [features for scaling in self.features for features in scaling]

    @property
    def has_several_gammas(self) -> bool:
        """Whether gamma is open."""
        return len(self.features[0]) > 1

    @property
    def is_open(self) -> bool:
        """Whether there is anything to validate."""
        shape = self.blend if self.solvers == ("blend",) else self.n_components
        several = len(self.all_features) > 1 or len(self.solvers) > 1 or len(self.losses) > 1
        return several or self.reg is None or shape is None

    @property
    def needs_rows(self) -> bool:
        """Whether a solve needs rows, and not only their moments."""
        return self.is_open or (self.blend is not None and self.blend.n_neighbors is not None)

    def at_gamma_of(self, chosen: FeatureParams) -> list[FeatureParams]:
        """Return every scaling at the same step of gamma."""
        step = next(scaling.index(chosen) for scaling in self.features if chosen in scaling)
        return [scaling[step] for scaling in self.features]

    def candidates(
        self, all_features: list[FeatureParams], n_classes: int, coarse: bool = False
    ) -> list[Candidate]:
        """Return the grid. A coarse one has fewer ridges, no local blends and no rivals."""
        regs = (COARSE_REGS if coarse else REGS) if self.reg is None else (self.reg,)
        blends = list(BLENDS) if self.blend is None else [self.blend]
        if self.blend is None and self.tries_local and not coarse:
            whitening = [blend for blend in BLENDS if blend.discriminant or blend.whitened]
            blends += [blend._replace(n_neighbors=LOCAL_NEIGHBORS) for blend in whitening]
        solvers = self.solvers[:1] if coarse else self.solvers
        found = []
        for solver, features, reg in product(solvers, all_features, regs):
            if solver == "blend":
                found += [Candidate(features, solver, reg, self.n_components, b) for b in blends]
                continue
            counts = (
                [self.n_components] if self.n_components else _component_counts(n_classes, solver)
            )
            if solver != solvers[0]:
                is_tried = features == all_features[0] and reg in (regs[0], RIVAL_REG)
                counts = counts[:RIVAL_COUNTS] if is_tried else []
            found += [Candidate(features, solver, reg, d) for d in counts]
        return found


def _component_counts(n_classes: int, solver: str) -> list[int]:
    """Return the n_components to try for a solver of the paper; never one, where ρ is ±1."""
    c = min(max(n_classes - 1, 2), MAX_PAPER_COMPONENTS // 2)
    # Eq. 43 has c useful directions. Algorithm 1 goes on finding some beyond them.
    likeliest = [c, 2 * c] if solver == "ratio_trace" else [2 * c, c]
    counts = [*likeliest, 3 * c, *(2**power for power in range(1, 8))]
    return list(dict.fromkeys(min(d, MAX_PAPER_COMPONENTS) for d in counts))


def _features(
    data: Dataset, feature_map: FeatureMap, standardize: bool | None, may_try_both: bool
) -> list[list[FeatureParams]]:
    """Return the feature spaces to try. A ``standardize`` of None is open."""
    is_open = standardize is None and may_try_both and feature_map.may_standardize
    scalings = [False, True] if is_open else [bool(standardize)]
    return [feature_map.candidates(data, scaling) for scaling in scalings]


def csml_search_space(
    data: Dataset,
    feature_map: FeatureMap,
    fixed: FixedParams,
    *,
    solvers: tuple[str, ...],
    reg: float | None,
    n_components: int | None,
    blend: Blend | None,
    standardize: bool | None,
) -> SearchSpace:
    """Return what CSML and KernelCSML search."""
    # The user's radius, width and neighbours refer to distances in the rows as given.
    may_try_both = fixed.has_default_rules and "blend" in solvers and blend is None
    default_graph = fixed.has_default_graph(data)
    if "blend" in solvers and not default_graph:
        # Algorithm 1 costs a factorisation every few steps here: too much for a rival.
        solvers = tuple(solver for solver in solvers if solver != "orthogonal")
    features = _features(data, feature_map, standardize, may_try_both)
    return SearchSpace(features, solvers, reg, n_components, blend, tries_local=default_graph)


def kernel_reg_factor(data: Dataset, n_landmarks: int) -> float:
    """Rows beyond the landmarks raise the unit of reg. Return what keeps the validated ridge."""
    moments = data.stream_moments
    n_rows = len(data.deduplicate()) if moments is None else moments.n_labeled
    n_validated = max(n_landmarks, MAX_KERNEL_FOLD_ROWS * N_FOLDS // (N_FOLDS - 1))
    return min(1, n_validated / n_rows)


def iem_search_space(
    data: Dataset,
    feature_map: FeatureMap,
    energy: EnergyParams,
    *,
    init: str,
    reg: float | None,
    n_components: int | None,
    blend: Blend | None,
    standardize: bool | None,
    validate_tether: bool,
) -> SearchSpace:
    """Return what IEM searches. Its start is validated with all columns, and narrowed afterwards."""
    features = _features(data, feature_map, standardize, blend is None and init != "given")
    if init != "discriminant":
        return SearchSpace(
            features, ("blend",), KERNEL_CHOICE_REG, blend=KERNEL_CHOICE_BLEND, losses=(energy,)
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
    return SearchSpace(features, ("blend",), reg, None, blend, has_classes, losses=losses)


def settled_search_space(data: Dataset, feature_map: FeatureMap, loss: Loss) -> SearchSpace:
    """Return the one candidate of a warm start, which has its kernel and solves no closed form."""
    features = [feature_map.candidates(data, standardize=False)]
    return SearchSpace(features, ("blend",), reg=0.0, blend=Blend(), losses=(loss,))
