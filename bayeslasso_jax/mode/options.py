"""The options that the mode's functions share: how they are read, shown and documented."""

import functools
import inspect
import re
from collections.abc import Callable
from difflib import get_close_matches
from typing import Any, ParamSpec, TypeVar

import numpy as np
from jax import Array

from bayeslasso_jax.brownian.device import runs_in_lockstep
from bayeslasso_jax.designs import Design, as_design
from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.families.outcomes import Outcomes
from bayeslasso_jax.inputs import checks, labels
from bayeslasso_jax.inputs.data import as_data, as_weights, require_something_to_fit
from bayeslasso_jax.mode.frames import on_frames
from bayeslasso_jax.mode.lockstep.solver import ByPlatform, Lockstep
from bayeslasso_jax.mode.newton.solver import Newton
from bayeslasso_jax.mode.problem import Inputs
from bayeslasso_jax.mode.sequential.solver import Sequential
from bayeslasso_jax.mode.solver import Solver
from bayeslasso_jax.numerics import placement
from bayeslasso_jax.numerics.precision import float_dtype, in_direct_call
from bayeslasso_jax.numerics.tracing import is_traced
from bayeslasso_jax.penalties import L1, Penalty
from bayeslasso_jax.penalties.group_norm import GroupNorm

P = ParamSpec("P")
R = TypeVar("R")

OPTIONS = {
    "l2": "the ridge penalty. It applies to every coefficient, whatever its penalty weight.",
    "penalty_weights": "w, one per column, or a dict of some. 0 frees one; infinity leaves it out.",
    "sample_weight": "v, one per row. Not normalised: a weight of 2 is a repeated row.",
    "offset": "a known term of each row's linear predictor, such as the log of an exposure.",
    "fit_intercept": "whether to fit the unpenalised c.",
    "standardize": "penalise columns scaled to unit variance. The result is in the units of X.",
    "positive": "keep every coefficient at or above zero.",
    "family": '"gaussian", "binomial", "poisson", "multinomial", "cox" or a ``families.Family``.',
    "penalty": "``penalties.GroupLasso``, ``MultiTask`` or another, in place of lam Σⱼ wⱼ|βⱼ|.",
    "solver": '"sequential" (L1 on a dense X), "lockstep" (for a GPU), or "auto", by the device.',
    "tol": "the largest duality gap, over the null objective: 1e-10, or 1e-5 in float32.",
    "unshrunk": "the names of columns that are always in, as with a penalty weight of 0.",
    "fill_missing": "fill missing cells from the training rows, and add indicators of them.",
}


def default_tol() -> float:
    return 1e-10 if float_dtype() == np.float64 else 1e-5


def read_inputs(
    X: Any,
    y: Any,
    *,
    l2: Any = 0.0,
    penalty_weights: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    fit_intercept: Any = True,
    standardize: Any = False,
    positive: Any = False,
    family: str | Family = "gaussian",
    penalty: Penalty | None = None,
    solver: str = "auto",
    tol: Any = None,
) -> Inputs:
    """Check the ``OPTIONS``. X is searched for NaN only after a failure."""
    if penalty is not None and not isinstance(penalty, Penalty):
        raise ValueError(f"penalty must be an instance of penalties.Penalty, but it is {penalty!r}")
    family = _read_family(family, penalty is not None and penalty.ties_outcomes)
    fit_intercept = fit_intercept if family.has_intercept else True
    penalty_weights = labels.match_entries(
        "penalty_weights", penalty_weights, labels.column_names(X)
    )
    if penalty_weights is not None:
        penalty_weights = checks.as_numeric("penalty_weights", penalty_weights)
    data, family = as_data(X, y, family, fit_intercept, penalty_weights, offset)
    n, p = data.X.shape
    read = _read_penalty(penalty, positive, family, labels.column_names(X), p)
    inputs = Inputs(
        data,
        family,
        read,
        _read_solver(solver, penalty or read, as_design(data.X)),
        checks.as_float("l2", l2),
        _weights("penalty_weights", penalty_weights, p),
        as_weights(sample_weight, n, labels.row_index(X, y)),
        _flag(fit_intercept),
        _flag(standardize),
        checks.as_float("tol", default_tol() if tol is None else tol, ()),
    )
    checks.require_non_negative("l2", inputs.l2)
    checks.require_finite("l2", inputs.l2)
    checks.require("l2", inputs.l2, lambda v: (v > 0) | ~v.any(), "all zero or all positive")
    checks.require_positive("tol", inputs.tol)
    require_something_to_fit(data.y, inputs.sample_weight, family)
    return inputs


def _read_family(given: str | Family, several: bool) -> Family:
    family = get_family(given)
    name = type(family).__name__
    if not family.is_convex:
        raise ValueError(
            f"The loss of {name} is not convex, so it has no mode that could be certified. "
            "Use sample() for its posterior."
        )
    if unknown := list(family.hyperpriors()):
        raise ValueError(
            f"The mode needs a value for {unknown[0]}, as in families.{name}({unknown[0]}=0.5). "
            "sample() can learn it."
        )
    if several and not family.has_independent_rows:
        raise ValueError(f"MultiTask is not for {name}, which has one outcome")
    return Outcomes(each=family) if several and family.has_one_eta_per_row else family


def _flag(value: Any) -> Any:
    return checks.as_numeric("flag", value) != 0


def _weights(name: str, weights: Any, size: int) -> Array:
    weights = checks.as_float(name, np.ones(size) if weights is None else weights, (size,))
    checks.require_non_negative(name, weights)
    return weights


def _read_penalty(
    penalty: Penalty | None, positive: Any, family: Family, names: labels.Names | None, p: int
) -> Penalty:
    bounded = is_traced(positive) or positive
    if penalty is not None and bounded:
        raise ValueError("positive is for the default penalty; it cannot be added to another")
    read = L1(_flag(positive)) if penalty is None else penalty.read(names, p)
    if family.num_classes and (bounded or not (penalty is None or isinstance(read, GroupNorm))):
        raise ValueError(
            "With several classes only the differences between their coefficients have a meaning, "
            "so positive cannot be used, nor any penalty but GroupLasso and MultiTask"
        )
    return read


def _read_solver(name: Any, penalty: Penalty, design: Design) -> Solver:
    if name not in (names := ["auto", "sequential", "lockstep"]):
        raise ValueError(f"solver must be one of {names}, but it is {name!r}")
    in_turn = Sequential() if Sequential().takes(penalty, design) else Newton()
    if name == "sequential" and isinstance(in_turn, Newton):
        what = "a sparse X" if design.is_sparse else type(penalty).__name__
        raise ValueError(f'solver="sequential" cannot solve {what}; use "auto"')
    if name != "auto":
        return Lockstep() if name == "lockstep" else in_turn
    if in_direct_call() or not placement.is_open():
        return Lockstep() if runs_in_lockstep() else in_turn
    return ByPlatform(in_turn)


def takes_options(fn: Callable[P, R]) -> Callable[P, R]:
    """Show and document the ``OPTIONS`` in place of ``**options``, and refuse any others."""
    signature = inspect.signature(fn)
    parameters = {k: v for k, v in signature.parameters.items() if v.kind != v.VAR_KEYWORD}
    added = [name for name in OPTIONS if name not in parameters]
    declared = {
        **inspect.signature(on_frames).parameters,
        **inspect.signature(read_inputs).parameters,
    }
    parameters |= {name: declared[name] for name in added}

    @functools.wraps(fn)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        for name in kwargs.keys() - parameters.keys():
            hint = "".join(f". Did you mean {s!r}?" for s in get_close_matches(name, parameters, 1))
            raise TypeError(f"{fn.__name__}() got an unexpected keyword argument {name!r}{hint}")
        own = {name: kwargs.pop(name) for name in ("unshrunk", "fill_missing") if name in kwargs}
        return on_frames(fn, signature.bind(*args, **kwargs), **own)  # type: ignore[arg-type]

    vars(call)["__signature__"] = signature.replace(parameters=list(parameters.values()))
    lines = "".join(f"\n    {name}: {OPTIONS[name]}" for name in added)
    call.__doc__ = re.sub(r"(?=\n\nReturns:)", lines, inspect.getdoc(fn) or "", count=1)
    return call
