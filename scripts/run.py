"""Set up a private environment in .venv, once, and run the demo or the tests in it.

python3 scripts/run.py demo
python3 scripts/run.py test [pytest's arguments]
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENVIRONMENT = ROOT / os.environ.get("BAYESLASSO_VENV", ".venv")
PYTHON = ENVIRONMENT / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
COMMANDS = {
    "demo": (".", ["-m", "bayeslasso_jax", "demo"]),
    "test": (".[test]", ["-m", "pytest", "-n", "auto", "--maxprocesses=4", "--dist=worksteal"]),
}


def install(requirement: str) -> None:
    """Install the project, unless this environment already has it as pyproject.toml now stands."""
    stamp, project = (
        ENVIRONMENT / f"installed{requirement}txt",
        (ROOT / "pyproject.toml").read_bytes(),
    )
    if stamp.exists() and stamp.read_bytes() == project:
        return
    print(f"Installing into {ENVIRONMENT}", file=sys.stderr)
    venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    if subprocess.call([PYTHON, "-m", "pip", "install", "-q", "-e", requirement], cwd=ROOT):
        sys.exit("pip could not install the project; its message is above.")
    stamp.write_bytes(project)


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Python 3.11 or newer is needed, and this is {sys.version.split()[0]}.")
    if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS:
        sys.exit(__doc__)
    requirement, arguments = COMMANDS[sys.argv[1]]
    install(requirement)
    sys.exit(subprocess.call([PYTHON, *arguments, *sys.argv[2:]], cwd=ROOT))


if __name__ == "__main__":
    main()
