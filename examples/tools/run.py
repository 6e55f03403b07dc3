"""Run a command in this clone's own environment, which is made on first use.

python examples/tools/run.py quickstart    # or any other example
python examples/tools/run.py tests
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def environment(extra):
    """Return the environment's Python, with the project and the extra installed."""
    folder = Path(os.environ.get("SIMILARITY_LEARN_VENV", ROOT / ".venv"))
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    stamp, project = folder / f"installed-{extra}", (ROOT / "pyproject.toml").read_bytes()
    if not stamp.exists() or stamp.read_bytes() != project:
        print(f"Installing into {folder} ...", flush=True)
        install = [python, "-m", "pip", "install", "--quiet", "--editable", f"{ROOT}[{extra}]"]
        if subprocess.call(install):
            sys.exit("The installation failed; pip's message is above.")
        stamp.write_bytes(project)
    return python


def main(name="", *arguments):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("similarity-learn needs Python 3.11 or later.")
    if name == "tests":
        return subprocess.call(
            [environment("test"), "-m", "pytest", "-q", "-n2", *arguments], cwd=ROOT
        )
    examples = sorted(path.stem for path in (ROOT / "examples").glob("*.py"))
    if name not in examples:
        sys.exit(f"Name one of: {', '.join(examples)}, tests.")
    return subprocess.call([environment("plot"), ROOT / "examples" / f"{name}.py", *arguments])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
