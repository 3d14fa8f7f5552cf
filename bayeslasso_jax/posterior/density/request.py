"""The arguments of ``sample``, checked. What has no proper posterior is refused here."""

import math
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from bayeslasso_jax import frames, mode
from bayeslasso_jax.designs import Design, as_design
from bayeslasso_jax.designs.sparse import SMALL_SPARSE, Sparse
from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.families.risk_sets import STRATUM
from bayeslasso_jax.inputs import checks, sparse
from bayeslasso_jax.inputs.data import Data, as_data, as_weights, require_something_to_fit
from bayeslasso_jax.inputs.labels import column_names, match_rows, row_index
from bayeslasso_jax.numerics import precision
from bayeslasso_jax.numerics.arrays import in_numpy
from bayeslasso_jax.numerics.precision import float_dtype
from bayeslasso_jax.numerics.pytrees import Pytree, static
from bayeslasso_jax.numerics.status import NumericalError, Status
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.posterior.density.noise import NoisePrior, read_noise
from bayeslasso_jax.priors import Laplace, LaplacePlusSparse, Prior

_FEW_COLUMNS = 15


class Layout(Pytree):
    fit_intercept: bool = static()
    unshrunk: tuple[int, ...] = static()
    centred: bool = static()
    """Whether a constant added to eta is absorbed: by the intercept, or by Cox's baseline."""

    @property
    def size(self) -> int:
        """How many coefficients have a flat prior."""
        return self.fit_intercept + len(self.unshrunk)


class Request(NamedTuple):
    """The caller's arguments, checked."""

    data: Data
    family: Family
    prior: Prior
    noise: NoisePrior | None
    layout: Layout
    weights: Array | None
    """How many times each row counts."""

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.data.X, Sparse)

    @property
    def suits_gibbs(self) -> bool:
        return _suits_gibbs(self.family, self.weighted, self.is_sparse)


def _suits_gibbs(family: Family, weighted: bool, is_sparse: bool) -> bool:
    """A Gaussian approximation must be factorised, which a sparse X is too large for."""
    return family.can_augment(weighted) if is_sparse else family.suits_gibbs(weighted)


def read_matrix(X: Any, largest_expanded: int | None = None) -> Any:
    """A small sparse X is expanded, since the dense samplers are then faster.

    Unless a size is given, a large one is refused.
    """
    if not sparse.is_sparse(X):
        return X.as_array() if isinstance(X, Design) else X
    X = sparse.read(X, "X")
    if math.prod(X.shape) <= (SMALL_SPARSE if largest_expanded is None else largest_expanded):
        return X.as_array() if is_traced(X) else X.entries.toarray("C")
    if largest_expanded is None:
        raise ValueError(
            f"This would make a sparse X of shape {X.shape} dense, which is refused above "
            f"{SMALL_SPARSE:,} entries. sample() keeps it sparse; or pass X.toarray()."
        )
    return X


def default_prior(
    n: int, p: int, family: Family, weighted: bool = False, is_sparse: bool = False
) -> type[Prior]:
    """What ``sample`` takes an unspecified prior to be.

    One Laplace scale shrinks a real effect by about p/(kt) standard errors, where k effects have t
    standard errors each. With few columns that is harmless. A family that only NUTS can sample
    keeps that prior too, since NUTS may never find the columns that stand out.
    """
    plain = (p <= _FEW_COLUMNS and n > 2 * p) or not _suits_gibbs(family, weighted, is_sparse)
    return Laplace if plain else LaplacePlusSparse


class ByShape(Laplace):
    """Stands for ``default_prior`` until the shape is known, and holds its weights and groups."""


def or_laplace(prior: Any) -> Any:
    """The default where it must not depend on the data's shape, as a model's sites must not."""
    return Laplace() if prior is None else prior


def _as_prior(prior: Any) -> Prior:
    if not isinstance(prior := or_laplace(prior), Prior):
        raise ValueError(f"prior must come from bayeslasso_jax.priors, but it is {prior!r}")
    return prior


def read_prior(prior: Any, names: Any) -> Prior:
    return precision.in_working_precision(_as_prior(prior).for_columns(names))


def read_frame(
    X: Any,
    y: Any,
    prior: Any,
    family: Any,
    fit_intercept: bool,
    unshrunk: Any = None,
    fill_missing: bool = False,
    names: Any = None,
) -> tuple[frames.Encoded, Prior]:
    """X as numbers, and the prior for those."""
    has_constant = bool(fit_intercept) or not read_family(family).has_intercept
    return frames.encode_with_prior(
        X, y, _as_prior(prior), unshrunk, fill_missing, has_constant, names
    )


def read_family(family: Any) -> Family:
    family = get_family(family)
    if not family.has_one_eta_per_row:
        raise ValueError(
            'There is no posterior for family="multinomial". Use lasso or cross_validate, or '
            'sample one class against the rest with family="binomial".'
        )
    return family


def read_request(
    X: Any,
    y: Any,
    prior: Any,
    sigma2: Any,
    family: Any,
    fit_intercept: bool,
    names: Any = None,
    offset: Any = None,
    sample_weight: Any = None,
    largest_expanded: int | None = None,
) -> Request:
    """Refuse, before any sampling, whatever can be seen to have no proper posterior."""
    family, names, index = read_family(family), names or column_names(X), row_index(X, y)
    prior = read_prior(ByShape() if prior is None else prior, column_names(X) or names)
    centred = bool(fit_intercept) or not family.has_intercept
    if sparse.is_sparse(X) and index is not None:
        y, offset = match_rows("y", y, index), match_rows("offset", offset, index)
    X = read_matrix(X, largest_expanded)
    data, family = as_data(X, y, family, centred, prior.weights, offset)
    n, p = data.X.shape
    weights = None if sample_weight is None else as_weights(sample_weight, n, index)
    if weights is not None and not is_traced(weights):
        n = np.count_nonzero(weights)
        weights = None if np.all(np.asarray(weights) == 1) else weights
    if isinstance(prior, ByShape):
        # A category has a scale of its own, so it counts as one column.
        columns = p if prior.groups is None else frames.count_variables(prior.groups)
        kind = default_prior(n, columns, family, weights is not None, isinstance(X, Sparse))
        prior = kind().replace(**vars(prior))
    if names is not None and len(names) != p:
        raise ValueError(f"feature_names has {len(names)} names, but X has {p} columns")
    if not isinstance(X, Sparse):
        checks.require_finite_columns(data.X, names)
    prior.require_columns(p)
    noise = read_noise(sigma2, family)
    layout = Layout(centred and family.has_intercept, prior.unshrunk, centred)
    if n <= layout.size:
        raise ValueError(
            f"X has {n} sample(s), and needs more than its {layout.size} unshrunk coefficient(s)"
        )
    if weights is not None and not is_traced(weights) and np.sum(weights) < layout.size + 1:
        raise ValueError(
            f"sample_weight sums to {np.sum(weights):g}, which is too few rows: a weight is the "
            "number of times that a row counts. Scale them to sum to the number of rows."
        )
    noise_scaled = prior.noise_scaled or prior.scale is None
    if noise and noise.is_jeffreys and not noise_scaled and p + layout.fit_intercept >= n:
        raise ValueError(
            'sigma2="jeffreys" gives an improper posterior when X can fit y exactly and the '
            "prior is not noise-scaled; leave sigma2 at None or give it an InverseGamma"
        )
    require_something_to_fit(data.y, 1 if weights is None else weights, family)
    request = Request(data, family, prior, noise, layout, weights)
    if layout.unshrunk and not is_traced((data, weights)):
        _check_unshrunk(request, names)
    return request


def _check_unshrunk(request: Request, names: Any) -> None:
    data, family, _, _, layout, weights = request
    with in_numpy():
        design = as_design(precision.on_host(data.X))
        columns = np.asarray(design.columns(np.array(layout.unshrunk)), np.float64)  # type: ignore[arg-type]
    kept = slice(None) if weights is None else np.asarray(weights) > 0
    seen = columns[kept]
    if layout.centred:
        y = np.asarray(data.y)[kept]
        groups = np.zeros(len(y)) if family.has_independent_rows else y[:, STRATUM]
        _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
        # Less a row of its own group, a column is zero if each group's level would absorb it.
        seen = seen - seen[firsts[groups]]
    pivots = np.abs(np.diagonal(np.linalg.qr(seen, mode="r")))
    dependent = pivots <= least_pivot() * np.linalg.norm(seen, axis=0)
    if dependent.any():
        column = layout.unshrunk[np.argmax(dependent)]
        raise ValueError(
            f"Column {repr(names[column]) if names else column} is unshrunk but is constant or a "
            "combination of other unshrunk columns, so the posterior is improper; drop or shrink it"
        )
    if family.is_least_squares or not family.is_convex:
        return
    y, family = family.replace(**dict.fromkeys(family.hyperpriors(), 1.0)).unread(data.y)
    rows: Any = {"sample_weight": weights, "offset": data.offset_for(family)}
    try:
        mode.lasso(columns, y, 0.0, family=family, fit_intercept=layout.centred, **rows)
    except NumericalError as error:
        if error.status is Status.NO_OPTIMUM:
            raise ValueError(
                "The unshrunk columns separate the two classes, or some outcomes from the "
                "rest, so the posterior is improper; shrink them"
            ) from error


def least_pivot() -> float:
    return 100 * float(np.finfo(float_dtype()).eps)
