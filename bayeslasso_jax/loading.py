"""``load``: a saved model of any kind."""

import os
from typing import Any

from bayeslasso_jax.families import Family
from bayeslasso_jax.mode import saving
from bayeslasso_jax.posterior import saved
from bayeslasso_jax.storage import netcdf


def load(path: str | os.PathLike[str], *, family: Family | None = None) -> Any:
    """Read what ``save`` or ``bayeslasso fit --out`` wrote. No code in the file is run.

    The model predicts exactly as the one that was saved. Its arrays are NumPy's, in float64.

    Args:
        path: the NetCDF file.
        family: for a posterior whose likelihood is a class of your own, an instance of it.

    Returns:
        A ``Posterior``, a ``Solution`` or a ``Path``.

    Example:
        >>> import tempfile
        >>> from bayeslasso_jax import lasso
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lasso([[1.0], [-1.0]], [3.0, -3.0], lam=2.0).save(f"{folder}/model.nc")
        ...     load(f"{folder}/model.nc").coef.round(4).tolist()
        [2.0]
    """
    return restore(*netcdf.read(path), family)


def restore(tree: Any, description: dict[str, Any] | None, family: Family | None = None) -> Any:
    if description and description["kind"] in saving.KINDS:
        return saving.restore(tree, description)
    return saved.restore(tree, description, family)
