"""Promises about the package as a whole."""

import ast
import doctest
import importlib
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import bayeslasso_jax

ROOT = Path(bayeslasso_jax.__file__).parent
LAYERS = [
    {"brownian"},
    {"numerics"},
    {"inputs", "families", "priors", "penalties", "designs", "conventions", "frames", "storage"},
    {"mode"},
    {"posterior"},
    {"tuning"},
    {"batch"},
]


def imported_modules(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_only_to_lower_layers_and_public_modules():
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        level = next((k for k, layer in enumerate(LAYERS) if part in layer), None)
        for module in imported_modules(path):
            package, *rest = module.split(".")
            if package != "bayeslasso_jax":
                assert not any(name.startswith("_") for name in rest), (path, module)
            elif level is not None:
                assert rest[0] in set().union(*LAYERS[: level + 1]), (path, module)


def test_importing_loads_no_host_library_and_changes_no_setting():
    program = (
        "import sys, jax; before = dict(jax.config.values); import bayeslasso_jax\n"
        "assert not {'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)\n"
        "assert before.items() <= jax.config.values.items()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


WITH_EXAMPLES = sorted(
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts)
    for path in ROOT.rglob("*.py")
    if ">>> " in path.read_text(encoding="utf-8")
)


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_docstring_examples(name):
    module = importlib.import_module(name)
    results = doctest.testmod(module, extraglobs={"jax": jax, "jnp": jax.numpy, "np": np})
    assert results.attempted and not results.failed
