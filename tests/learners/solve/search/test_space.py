"""What each learner searches, as a table. The manual prints the same table."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from similarity_learn._learners.solve.closed_form.blend import Blend
from similarity_learn._learners.solve.features.kernel_functions import Kernel
from similarity_learn._learners.solve.features.space import FixedParams
from similarity_learn._learners.solve.graphs.graphs import GraphRule
from similarity_learn._learners.solve.refine.energy import EnergyParams
from similarity_learn._learners.solve.search.facts import Params
from similarity_learn._learners.solve.search.space import csml_space, iem_space, kernel_csml_space

MANUAL = Path(__file__).parents[4] / "docs" / "mathematics.md"
FACTS = {
    "n_rows": 2000,
    "n_features": 100,
    "n_classes": 10,
    "has_labels": True,
    "is_continuous": False,
    "has_groups": False,
    "is_sparse": False,
    "is_stream": False,
    "has_constant_features": False,
    "mean_nonzeros": 100,
}
KERNEL = Params(FixedParams(), kernels=(Kernel("rbf"),), n_landmarks=3000)
ENERGY = EnergyParams((3, 3), 0.4, None, 0.1)
KNN = FixedParams(rules=(GraphRule("knn"), GraphRule("knn")))


def space_of(learner, init="discriminant", **changes):
    facts = SimpleNamespace(**FACTS | {k: v for k, v in changes.items() if k in FACTS})
    given = {k: v for k, v in changes.items() if k not in FACTS}
    if learner == "CSML":
        return csml_space(replace(Params(FixedParams()), **given), facts)
    if learner == "KernelCSML":
        return kernel_csml_space(replace(KERNEL, **{"relevance": None} | given), facts)
    return iem_space(replace(KERNEL, **given), facts, ENERGY, init, has_auto_tether=True)


def described(space):
    """Each setting's values, in the manual's words."""
    losses = [getattr(loss, "tether", loss is not None) for loss in space.losses]
    unseen = "folded" if space.unseen_columns else "kept" if space.keep_unseen else "dropped"
    values = {
        "scalings": space.scalings,
        "coarse ridges": space.coarse_ridges,
        "ridges": space.ridges,
        "blends": [len(space.blends)],
        "offsets": space.offsets,
        "widths": ["all" if width is None else width for width in space.widths],
        "tether" if isinstance(space.losses[0], EnergyParams) else "refine": losses,
        "γ factors": [choice.factor or "none" for choice in space.kernels],
        "relevance": space.relevances,
        "axes": ["all" if space.n_axes is None else space.n_axes],
        "coarse axes": ["all" if space.coarse_axes is None else space.coarse_axes],
        "unseen directions": [unseen],
        "ridge factor": [space.ridge_factor],
    }
    return {
        name: ", ".join(f"{v:g}" if isinstance(v, float) else str(v) for v in each)
        for name, each in values.items()
    }


# The learner, the case in the manual's words, and the case
CASES = [
    ("CSML", "`reg=0.5`", {"reg": 0.5}),
    ("CSML", "`blend={...}`", {"blend": Blend(whitened=1.0)}),
    ("CSML", '`solver="orthogonal"`', {"solvers": ("orthogonal",)}),
    ("CSML", '`graph="knn"`', {"fixed": KNN}),
    ("CSML", "`center=False`", {"fixed": FixedParams(center=False)}),
    ("CSML", "`unseen_classes=True`", {"unseen_classes": True}),
    ("CSML", "Two classes", {"n_classes": 2}),
    ("CSML", "A continuous target", {"is_continuous": True}),
    ("CSML", "Pairs or triplets", {"has_labels": False, "n_classes": 1}),
    ("CSML", "Over 50 rows for each feature", {"n_rows": 5001}),
    ("CSML", "No more rows than features", {"n_rows": 100}),
    ("CSML", "… and pairs", {"n_rows": 100, "has_labels": False}),
    ("CSML", "… and over 4,096 features", {"n_rows": 100, "has_labels": False, "n_features": 4097}),
    ("CSML", "Three features or fewer", {"n_features": 3, "n_rows": 100}),
    ("CSML", "Pairs, and a constant feature", {"has_labels": False, "has_constant_features": True}),
    ("CSML", "Over 2,048 rows and features", {"n_rows": 3000, "n_features": 2049}),
    ("CSML", "… or 1,000, if sparse", {"n_features": 1001, "is_sparse": True}),
    (
        "CSML",
        "… or 6,000, with `blend={...}`",
        {"n_rows": 7000, "n_features": 6001, "blend": Blend()},
    ),
    ("KernelCSML", "`gamma=0.1`", {"gamma": 0.1}),
    ("KernelCSML", '`kernel="exponential"`', {"kernels": (Kernel("exponential"),)}),
    ("KernelCSML", '`kernel="poly"`', {"kernels": (Kernel("poly"),)}),
    ("KernelCSML", "`n_components=101`", {"n_components": 101}),
    ("KernelCSML", "Over 2,000 features", {"n_features": 2001}),
    ("KernelCSML", "Pairs or triplets", {"has_labels": False}),
    ("KernelCSML", "`groups`", {"has_groups": True}),
    ("KernelCSML", "400 rows", {"n_rows": 400}),
    ("KernelCSML", "150 rows", {"n_rows": 150}),
    ("KernelCSML", "30,000 rows", {"n_rows": 30_000}),
    ("IEM", "Up to 1,000 rows", {"n_rows": 1000}),
    ("IEM", "`n_components=2`", {"n_components": 2}),
    ("IEM", '`init="pca"`', {"init": "pca"}),
]


def changes(before, after):
    before = described(before)
    changed = {name: text for name, text in described(after).items() if before.get(name) != text}
    return "; ".join(f"{name}: {text}" for name, text in changed.items())


def table():
    """Each row has what differs from the learner's usual case, or from the learner before it."""
    rows = []
    previous = None
    for learner in ("CSML", "KernelCSML", "IEM"):
        usual = space_of(learner)
        whole = "; ".join(f"{name}: {text}" for name, text in described(usual).items())
        rows.append(f"| {learner} | As usual | {changes(previous, usual) if previous else whole} |")
        for _, case, given in (case for case in CASES if case[0] == learner):
            rows.append(f"| | {case} | {changes(usual, space_of(learner, **given))} |")
        previous = usual
    return rows


def test_the_manual_prints_the_table():
    lines = MANUAL.read_text("utf-8").splitlines()
    start = lines.index("| Learner | Case | What is searched |") + 2
    assert lines[start : lines.index("", start)] == table()


@pytest.mark.parametrize(("learner", "case", "given"), CASES, ids=[case[1] for case in CASES])
def test_every_case_changes_something(learner, case, given):
    assert changes(space_of(learner), space_of(learner, **given))


def test_few_rows_start_from_no_change_and_keep_every_direction():
    space = space_of("CSML", n_rows=100, has_labels=False)
    assert space.blends[0] == Blend(0, 0, 1)
    assert all(blend.full_rank for blend in space.blends)
    assert not space_of("CSML", n_rows=100, has_labels=False, n_components=5).keep_unseen
