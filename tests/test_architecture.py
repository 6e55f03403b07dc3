"""The rules of docs/architecture.md that a program can check."""

import ast
from pathlib import Path

import pytest

import similarity_learn

ROOT = Path(similarity_learn.__file__).parent
# Each may import only itself and those before it.
LAYERS = [
    "_utils",
    "_graphs",
    "_supervision",
    "_data",
    "_features",
    "_closed_form",
    "_refine",
    "_search",
    "_adapt",
    "_decisions",
    "_tables",
    "_explain",
    "_typing",
    "_sklearn",
    "_validation",
    "_learners",
    "_pairs",
    "_encoder",
    "_classifier",
    "_wrappers",
    "_tasks",
    "retrieval",
    "plot",
    "_storage",
    "__init__",
]


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_one_way(layer):
    below = LAYERS[: LAYERS.index(layer)]
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/*.py")]:
        depth = len(path.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                assert all(name.split(".")[0] in below for name in names), (path.name, names)


def test_every_module_has_a_layer():
    found = {path.relative_to(ROOT).with_suffix("").parts[0] for path in ROOT.rglob("*.py")}
    assert found == set(LAYERS)
