"""Run the Python examples of the README and the manual, and the notebooks."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="pages and notebooks; by default all")
    parser.add_argument("--store", action="store_true", help="save the notebooks' new outputs")
    args = parser.parse_args()
    everything = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("notebooks/*.ipynb")]
    for path in args.files or sorted(everything):
        print(path.name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            if path.suffix == ".ipynb":
                notebook = nbformat.read(path, as_version=4)
                place = {"metadata": {"path": folder}}
                # With another backend than the kernel's own, the figures would be lost.
                settings = {k: v for k, v in os.environ.items() if k != "MPLBACKEND"}
                NotebookClient(
                    notebook,
                    timeout=600,
                    record_timing=False,
                    coalesce_streams=True,
                    resources=place,
                ).execute(env=settings)
                if args.store:
                    nbformat.write(notebook, path)
            elif examples := EXAMPLE.findall(path.read_text(encoding="utf-8")):
                command = [sys.executable, "-c", "\n".join(examples)]
                subprocess.run(command, check=True, cwd=folder, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
