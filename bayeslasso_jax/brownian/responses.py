"""The full model of a response: a decision that varies between trials, lapses, and a deadline."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from bayeslasso_jax.brownian import law, sampling, variability
from bayeslasso_jax.brownian.interval import Parameters, as_floats, is_positive, is_side, require
from bayeslasso_jax.brownian.inversion import open_uniform
from bayeslasso_jax.brownian.special import is_double, log_weighted_sum
from bayeslasso_jax.brownian.windows import Side


class Model(NamedTuple):
    """The parameters of ``Wiener``. One that is not in use is None, so it costs nothing."""

    drift: Any
    width: Any
    bias: Any
    headroom: Any  # 1 − bias, taken before either is rounded to float32
    non_decision: Any
    volatility: Any
    drift_sd: Any = None
    bias_range: Any = None
    non_decision_range: Any = None
    lapse: Any = None
    lapse_max: Any = None
    deadline: Any = None


def _is_size(x: Any) -> Any:
    return (x >= 0) & (x < np.inf)


def _fits(bias_range: Any, bias: Any) -> Any:
    # The range may touch a barrier, and rounding to float32 may then carry it just across.
    return (bias_range / 2 <= bias * (1 + 1e-6)) & (bias_range / 2 <= 1 - bias + 1e-7)


_HARMLESS = Model(0, 1, 0.5, 0.5, 0, 1, 0, 0, 0, 0, 1, 1)
_RULES: list[tuple[str, Callable[..., Any], str]] = [
    ("drift", lambda x: abs(x) < np.inf, "must be finite"),
    ("width", is_positive, "must be positive and finite"),
    ("bias", lambda x: (x > 0) & (x < 1), "must be between 0 and 1"),
    ("non_decision", _is_size, "must be finite and not negative"),
    ("volatility", is_positive, "must be positive and finite"),
    ("drift_sd", _is_size, "must be finite and not negative"),
    ("bias_range", _is_size, "must be finite and not negative"),
    ("bias_range bias", _fits, "must keep bias ± bias_range/2 between 0 and 1"),
    ("non_decision_range", _is_size, "must be finite and not negative"),
    ("lapse", lambda x: (x >= 0) & (x <= 1), "must be between 0 and 1"),
    ("deadline", lambda x: x > 0, "must be positive"),
    ("lapse_max", is_positive, "must be positive and finite"),
]


def _rules(given: Mapping[str, Any]) -> list[tuple[Callable[..., Any], str, dict[str, Any]]]:
    """The rules for the parameters that are in use, each with its message and its values."""
    found = []
    for names, holds, message in _RULES:
        if given.get(names.split()[0]) is not None:
            values = {name: given[name] for name in names.split()}
            found.append((holds, f"{names.split()[0]} {message}", values))
    return found


def check(given: Mapping[str, Any]) -> None:
    """Raise ValueError for any bad value that is concrete."""
    for holds, message, values in _rules(given):
        require(holds, message, **values)


def _checked(model: Model, *others: Any) -> tuple[Model, Array]:
    """The model in one shape and type, with a harmless member for each bad one, and the good."""
    leaves, structure = jax.tree.flatten(model)
    leaves = jnp.broadcast_arrays(*as_floats(*leaves, *others)[: len(leaves)])
    model = jax.tree.unflatten(structure, leaves)
    tests = (holds(*values.values()) for holds, _, values in _rules(model._asdict()))
    valid = functools.reduce(jnp.logical_and, tests)
    fields = zip(model, _HARMLESS, strict=True)
    return Model._make(x if x is None else jnp.where(valid, x, y) for x, y in fields), valid


def _or_zero(value: Array | None, model: Model) -> Array:
    return jnp.zeros_like(model.drift) if value is None else value


def _time_unit(model: Model) -> Array:
    return (model.width / model.volatility) ** 2


def _side(model: Model, at_upper: Array) -> Side:
    """One barrier's view of the model, on the unit interval at unit volatility."""
    start_range, scale = _or_zero(model.bias_range, model), model.width / model.volatility**2
    # A range that touches a barrier is kept just short of it, so that log t has a finite window.
    margin = start_range * (1e-11 if is_double(start_range) else 1e-7)
    below, above = (
        x + lax.stop_gradient(jnp.maximum(margin - x, 0))
        for x in (model.bias - start_range / 2, model.headroom - start_range / 2)
    )
    return Side(
        *jnp.broadcast_arrays(
            jnp.where(at_upper, above, below),
            jnp.where(at_upper, below, above),
            start_range,
            jnp.where(at_upper, scale, -scale) * model.drift,
            (scale * _or_zero(model.drift_sd, model)) ** 2,
        )
    )


def _decision_time(model: Model, time: Array) -> Array:
    """A response time on the unit interval's clock, if the non-decision time is at its least."""
    # Dividing infinity by the unit would put NaN in the unit's gradient.
    finite = jnp.isfinite(time)
    scaled = (jnp.where(finite, time, 0) - model.non_decision) / _time_unit(model)
    return jnp.where(finite, scaled, time)


def _both_sides(rank: int) -> Array:
    return jnp.array([True, False]).reshape((2,) + (1,) * rank)


def _with_lapses(model: Model, log_decision: Array, of_lapse: Callable[[Array], Array]) -> Array:
    """Mix in the lapses, whose density or probability is ``of_lapse(lapse_max)``."""
    if model.lapse is None:
        return log_decision
    chance = of_lapse(model.lapse_max)
    log_lapse = jnp.where(chance > 0, jnp.log(jnp.where(chance > 0, chance, 1)), -jnp.inf)
    return log_weighted_sum((1 - model.lapse, log_decision), (model.lapse, log_lapse))


def _lapsed_by(time: Array, longest: Array) -> Array:
    return jnp.where(time >= longest, 1, jnp.clip(time, 0, longest) / longest)


def _log_decision_density(model: Model, time: Array, at_upper: Array) -> Array:
    delay_range, unit = model.non_decision_range, _time_unit(model)
    if model.drift_sd is None and model.bias_range is None and delay_range is None:
        barriers = -model.bias * model.width, model.headroom * model.width
        parameters = Parameters(*barriers, model.drift, model.volatility, 0.0)
        return law.log_prob(parameters, time - model.non_decision, at_upper)
    log_density = variability.log_density(
        _side(model, at_upper),
        _decision_time(model, time),
        None if delay_range is None else delay_range / unit,
        start_varies=model.bias_range is not None,
    )
    return log_density - jnp.log(unit)


def _log_decision_tail(
    model: Model, time: Array, at_upper: Array, later: bool, wanted: Any = True
) -> Array:
    delay_range = _or_zero(model.non_decision_range, model) / _time_unit(model)
    *side, time, delay_range, wanted = jnp.broadcast_arrays(
        *_side(model, at_upper), _decision_time(model, time), delay_range, wanted
    )
    start_varies = model.bias_range is not None
    return variability.log_tail(Side(*side), time, delay_range, start_varies, later, wanted)


def _until_deadline(model: Model, time: Array) -> Array:
    time = jnp.asarray(time, model.drift.dtype)
    if model.deadline is None:
        return time
    return jnp.where(time >= model.deadline, model.deadline, time)


def _log_cdf(model: Model, time: Array, at_upper: Array) -> Array:
    time = _until_deadline(model, time)
    decided = _log_decision_tail(model, time, at_upper, later=False)
    return _with_lapses(model, decided, lambda longest: _lapsed_by(time, longest) / 2)


def _log_survival(model: Model, time: Array, wanted: Any = True) -> Array:
    time = _until_deadline(model, time)
    sides = _both_sides(max(time.ndim, model.drift.ndim, jnp.ndim(wanted)))
    upper, lower = _log_decision_tail(model, time, sides, later=True, wanted=wanted)
    one = jnp.ones_like(upper)
    undecided = log_weighted_sum((one, upper), (one, lower))
    return _with_lapses(model, undecided, lambda longest: 1 - _lapsed_by(time, longest))


@jax.jit
def log_prob(model: Model, value: Array) -> Array:
    """The log-density of an answered trial, or the log-probability of an unanswered one."""
    model, valid = _checked(model, value)
    time, choice = jnp.moveaxis(jnp.asarray(value, model.drift.dtype), -1, 0)
    result = _with_lapses(
        model,
        _log_decision_density(model, time, choice > 0),
        lambda longest: jnp.where((time >= 0) & (time <= longest), 0.5 / longest, 0),
    )
    result = jnp.where(is_side(choice), result, -jnp.inf)
    if model.deadline is not None:
        unanswered = time >= model.deadline
        # Trials that share their parameters share this integral too.
        wanted = unanswered if unanswered.shape == valid.shape else unanswered.any()
        result = jnp.where(unanswered, _log_survival(model, model.deadline, wanted), result)
    return jnp.where(valid & ~jnp.isnan(time), result, jnp.nan)


@jax.jit
def cdf(model: Model, time: Array, at_upper: Array) -> Array:
    """P(this choice, by this time and before the deadline)."""
    model, valid = _checked(model, time)
    chance = jnp.minimum(jnp.exp(_log_cdf(model, time, at_upper)), 1)
    return jnp.where(valid & ~jnp.isnan(time), chance, jnp.nan)


@jax.jit
def survival(model: Model, time: Array) -> Array:
    """P(no response by this time), which stops falling at the deadline."""
    model, valid = _checked(model, time)
    chance = jnp.minimum(jnp.exp(_log_survival(model, time)), 1)
    return jnp.where(valid & ~jnp.isnan(time), chance, jnp.nan)


@jax.jit
def quantile(model: Model, q: Array, at_upper: Array) -> Array:
    """The quantile of the answered trials with this choice, by bisection of the log of the time."""
    model, valid = _checked(model, q)
    dtype, shape = model.drift.dtype, jnp.broadcast_shapes(valid.shape, q.shape, at_upper.shape)
    interior = (q > 0) & (q < 1)
    target, never = jnp.log(jnp.where(interior, q, 0.5).astype(dtype)), jnp.full(shape, jnp.inf)

    def excess(log_time: Array) -> Array:
        part, whole = _log_cdf(model, jnp.stack([jnp.exp(log_time), never]), at_upper)
        return part - whole - target

    def solve(excess: Callable[[Array], Array], longest: Array) -> Array:
        def halve(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            late, step = state
            miss = excess(late - step)
            return jnp.where(jnp.isnan(miss), jnp.nan, late - step * (miss >= 0)), step / 2

        start = longest, jnp.asarray(32, dtype)
        return lax.fori_loop(0, 50 if is_double(longest) else 30, halve, start)[0]

    # Fewer than e⁻⁴⁹ of the decisions take ten units of time.
    slowest = (
        model.non_decision + _or_zero(model.non_decision_range, model) + 10 * _time_unit(model)
    )
    longest = jnp.log(_until_deadline(model, slowest + _or_zero(model.lapse_max, model)))
    root = lax.custom_root(
        excess,
        jnp.broadcast_to(lax.stop_gradient(longest), shape),
        solve,
        lambda linear, change: change / linear(jnp.ones_like(change)),
    )
    first = jnp.where(_or_zero(model.lapse, model) > 0, 0, model.non_decision)
    time = jnp.where(
        interior, jnp.exp(root), jnp.where(q == 0, first, _until_deadline(model, never))
    )
    if model.deadline is not None:
        valid &= first < model.deadline
    return jnp.where(valid & (q >= 0) & (q <= 1), time, jnp.nan)


@jax.jit
def mean_and_variance(model: Model) -> tuple[Array, Array]:
    """Of the draws. The time's are infinite under a deadline, since some draws then are."""
    model, valid = _checked(model)
    raw = variability.raw_moments(
        _side(model, _both_sides(valid.ndim)), model.bias_range is not None
    )
    (upper, lower), first, second = raw[0], raw[1].sum(0), raw[2].sum(0)
    delay_range, unit = _or_zero(model.non_decision_range, model), _time_unit(model)
    mean = model.non_decision + delay_range / 2 + unit * first
    variance = delay_range**2 / 12 + unit**2 * (second - first**2)
    if model.lapse is not None:
        share, longest = model.lapse, model.lapse_max
        between = share * (1 - share) * (mean - longest / 2) ** 2
        variance = (1 - share) * variance + share * longest**2 / 12 + between
        mean = (1 - share) * mean + share * longest / 2
        upper, lower = ((1 - share) * chance + share / 2 for chance in (upper, lower))
    if model.deadline is not None:
        upper = jnp.exp(_log_cdf(model, model.deadline, jnp.array(True)))
        lower = 1 - upper
        mean, variance = (jnp.where(model.deadline < jnp.inf, jnp.inf, x) for x in (mean, variance))
    results = jnp.stack([mean, upper], axis=-1), jnp.stack([variance, upper * lower], axis=-1)
    return jax.tree.map(lambda result: jnp.where(valid[..., None], result, jnp.nan), results)


@functools.partial(jax.jit, static_argnames="shape")
def sample(key: Array, model: Model, shape: tuple[int, ...]) -> Array:
    """Draw each trial's own parameters, and then its exit. An unanswered trial is (inf, 0)."""
    model, valid = _checked(model)
    exit_key, normal_key, uniform_key = jax.random.split(key, 3)
    dtype = model.drift.dtype
    start, delay, lapsing, guess = open_uniform(uniform_key, (4, *shape), dtype)
    drift = model.drift
    if model.drift_sd is not None:
        drift += model.drift_sd * jax.random.normal(normal_key, shape, dtype)
    side = _side(model, jnp.array(True))
    down, up = side.to_other, side.to_exit
    if model.bias_range is not None:
        down, up = down + model.bias_range * start, up + model.bias_range * (1 - start)
    parameters = Parameters(-down * model.width, up * model.width, drift, model.volatility, 0.0)
    time, at_upper = sampling.sample(exit_key, parameters, shape)
    time += model.non_decision + _or_zero(model.non_decision_range, model) * delay
    if model.lapse is not None:
        lapsed = lapsing < model.lapse
        time = jnp.where(lapsed, model.lapse_max * guess, time)
        at_upper = jnp.where(lapsed, lapsing < model.lapse / 2, at_upper)
    if model.deadline is not None:
        answered = ~(time >= model.deadline)
        time, at_upper = jnp.where(answered, time, jnp.inf), at_upper & answered
    return jnp.stack([jnp.where(valid, time, jnp.nan), (at_upper & valid).astype(dtype)], axis=-1)
