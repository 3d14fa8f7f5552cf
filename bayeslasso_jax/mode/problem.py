"""From checked inputs to a problem on centred columns of unit norm, and back."""

from typing import TYPE_CHECKING, Any, NamedTuple

from jax import Array

from bayeslasso_jax.designs import Design, as_design
from bayeslasso_jax.designs.dense import Dense, centre
from bayeslasso_jax.designs.grams import Gram
from bayeslasso_jax.families import Family
from bayeslasso_jax.families.losses import Hessian, Loss
from bayeslasso_jax.inputs.data import LARGEST_OFFSET, Data
from bayeslasso_jax.mode import classes
from bayeslasso_jax.numerics.arrays import pad_to, stop_gradient, xp
from bayeslasso_jax.numerics.programs import portable
from bayeslasso_jax.numerics.status import input_status
from bayeslasso_jax.penalties import Penalty

if TYPE_CHECKING:
    from bayeslasso_jax.mode.solver import Solver


class Inputs(NamedTuple):
    """The caller's data and options as arrays. The flags are traced, so they never recompile."""

    data: Data
    family: Family
    penalty: Penalty
    solver: "Solver"
    l2: Array
    penalty_weights: Array
    sample_weight: Array
    fit_intercept: Array
    standardize: Array
    tol: Array


class Problem(NamedTuple):
    """Minimise loss(c + Zβ) + penalty(β, λ penalty_weights) + ½ l2 Σ ridgeⱼ βⱼ²."""

    design: Design
    loss: Loss
    mass: Array
    """The squared norm of a column of ones, where that of a column of Z is 1."""
    epsilon: Array
    """The relative error of a product with Z."""
    offset_size: Array
    """The length of the offset, in the units of a coefficient."""
    penalty_weights: Array
    ridge: Array
    usable: Array
    """False for a column that is constant or left out; it is zero in Z."""
    penalty: Any
    solver: Any
    fit_intercept: Array
    null_intercept: Array
    null_objective: Array
    null_gradient: Array
    """Zᵀr at the null model. Throughout, a "gradient" points downhill."""
    tol: Array
    status: Array
    """OK, or what is wrong with the inputs."""
    gram: Any = None
    """The Hessian of least squares, in the solver's own form, if kept. It has no derivative."""

    @property
    def family(self) -> Family:
        return self.loss.family

    @property
    def weights(self) -> Array:
        """One for each entry of eta."""
        return self.loss.per_entry(self.loss.weights)

    @property
    def Z(self) -> Array:
        """The columns as an array, for the solvers, which see only a working set of them."""
        return self.design.as_array()

    def form_gram(self) -> Array:
        if self.gram is not None:
            return self.gram
        return stop_gradient(self.design).gram(stop_gradient(self.weights))

    def thresholds(self, lam: Array) -> Array:
        """One row for each λ, kept finite so that it may be multiplied by a zero coefficient."""
        largest = xp.finfo(self.ridge.dtype).max
        return xp.minimum(xp.minimum(lam, largest)[..., None] * self.penalty_weights, largest)

    def dual_norm(self, gradient: Array) -> Array:
        """For each column, the least threshold that holds it at zero."""
        return self.penalty.weighted_dual_norm(gradient, self.penalty_weights)

    def linear_predictor(self, coef: Array, intercept: Array) -> Array:
        return self.design.times(coef) + intercept[..., None]

    def rounding(self, coef: Array, intercept: Array) -> Array:
        """The size of the rounding error in one entry of the gradient at this point."""
        fitted = xp.sum(abs(coef), -1) + abs(intercept) * xp.sqrt(self.mass) + self.offset_size
        return self.epsilon * (xp.sqrt(2 * self.null_objective) + fitted)

    def damping(self, hessian: Hessian) -> Array:
        """The share of ``rounding`` that is left where the loss is nearly flat."""
        return xp.minimum(xp.sqrt(4 * xp.sum(hessian.diagonal) / self.mass), 1)

    def columns(self, members: Array) -> "Problem":
        """The problem with every other coefficient held at zero, for a ``BuiltIn`` penalty."""
        return self._replace(
            penalty=self.penalty.columns(members),
            design=self.design.subset(members),
            penalty_weights=self.penalty_weights[members],
            ridge=self.ridge[members],
            usable=self.usable[members],
            null_gradient=self.null_gradient[members],
            gram=self.gram.subset(members) if isinstance(self.gram, Gram) else None,
        )

    def padded(self, n: int, p: int) -> "Problem":
        """The same problem in NumPy, with rows of no weight and columns that cannot be used."""
        return self._replace(
            design=self.design.padded(n, p),
            loss=self.loss.padded(n),
            penalty_weights=pad_to(self.penalty_weights, p, fill=1),
            ridge=pad_to(self.ridge, p, fill=self.ridge[0]),
            usable=pad_to(self.usable, p),
            null_gradient=pad_to(self.null_gradient, p),
            gram=None if self.gram is None else pad_to(self.gram, p, p),
        )

    def without_rows(self) -> "Problem":
        """Least squares needs only its Gram matrix."""
        design = Dense(xp.zeros((0, len(self.usable)), self.ridge.dtype))
        loss = self.family.bind(self.loss.y[:0], self.loss.weights[:0], None)
        return self._replace(design=design, loss=loss, gram=self.form_gram())


class Units(NamedTuple):
    """What was taken out of the X and y of ``Data``."""

    x_mean: Array
    x_norm: Array
    y_mean: Array

    @property
    def coef_shape(self) -> tuple[int, ...]:
        return self.x_norm.shape

    def scale(self, coef: Any) -> Array:
        return coef * self.x_norm

    def restore(self, parameters: Any, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """NumPy reuses the memory of ``coef``."""
        coef /= self.x_norm
        if not parameters[0].family.has_intercept:
            return coef, xp.zeros_like(intercept)
        return coef, intercept + self.y_mean - coef @ self.x_mean


@portable("keep_gram")
def prepare(inputs: Inputs, *, keep_gram: bool = False) -> tuple[Problem, Units]:
    """Centre and normalise, always. ``standardize`` changes only what the penalty measures."""
    data, family, weights = inputs.data, inputs.family, inputs.sample_weight
    total, offset = xp.sum(weights), data.offset_for(family)
    penalty_weights = inputs.penalty.column_weights(inputs.penalty_weights)
    y, y_mean = data.y, xp.zeros_like(total)
    if family.is_location:
        y, y_mean = centre(y, weights, inputs.fit_intercept)
    loss = family.bind(y, weights, offset).about_the_null(inputs.fit_intercept)
    fit_intercept = inputs.fit_intercept & (family.has_intercept and family.has_one_eta_per_row)
    # Centring has already solved for the intercept of least squares.
    solves = fit_intercept & (not family.is_least_squares)
    null_intercept = xp.where(solves, loss.null_intercept(), xp.zeros_like(total))
    null_eta = loss.per_entry(xp.zeros_like(weights)) + null_intercept
    null_objective = loss.value(null_eta)

    # The estimates of rounding take the Hessian's diagonal to be about 1 at most, so a steeper
    # loss, such as that of large counts, gets shorter columns.
    curvature = stop_gradient(loss.hessian(null_eta).diagonal)
    if not family.is_location:
        # Without an intercept the null model can lie far below the counts that will be fitted.
        unexplained = xp.where(inputs.fit_intercept, 0, stop_gradient(loss.residual(null_eta)))
        curvature = xp.maximum(curvature, unexplained)
    steepness = stop_gradient(xp.sum(curvature) / xp.sum(loss.per_entry(weights)))
    steepness = xp.where(steepness > 2, steepness, 1)
    design, x_mean, x_norm, usable = inputs.solver.lay_out(as_design(data.X)).standardised(
        steepness * weights, inputs.fit_intercept, penalty_weights < xp.inf
    )
    mass = steepness * total
    per_unit = xp.where(inputs.standardize, 1 / xp.sqrt(mass), 1 / x_norm)
    limits = xp.finfo(y.dtype)
    valid = (
        xp.isfinite(null_objective + xp.sum(x_norm))
        & ((null_objective > limits.tiny / limits.eps**2) | ~xp.any(weights * y.T != 0))
        & xp.all(family.admits(data.y))
        & xp.all(weights >= 0)
        & xp.all(penalty_weights >= 0)
        & (total > 0)
        & xp.all(xp.array([1.0, *family.fixed_numbers()]) > 0)
        & ~family.is_degenerate(data.y, weights)
        & (offset is None or xp.all(abs(offset) <= LARGEST_OFFSET))
    )
    offset_size = 0.0 if offset is None else xp.sqrt(curvature @ offset.T.ravel() ** 2)
    problem = Problem(
        design=design,
        loss=loss,
        mass=mass,
        epsilon=xp.asarray(limits.eps * design.error_growth, y.dtype),
        offset_size=stop_gradient(offset_size + xp.zeros_like(mass)),
        penalty_weights=xp.where(penalty_weights < xp.inf, penalty_weights, 1) * per_unit,
        ridge=xp.minimum(per_unit, limits.max**0.5 / 2) ** 2,
        usable=usable,
        penalty=inputs.penalty.in_units(per_unit),
        solver=inputs.solver,
        fit_intercept=fit_intercept,
        null_intercept=null_intercept,
        null_objective=null_objective,
        null_gradient=x_norm,
        tol=inputs.tol,
        status=input_status(valid, data.blurred),
    )
    units = Units(x_mean, x_norm, y_mean)
    if family.num_classes:
        problem, units = classes.widen(problem, units, inputs.fit_intercept)
    gradient = problem.design.transpose_times(loss.residual(null_eta))
    gram = problem.solver.gram_to_keep(problem) if keep_gram else None
    return problem._replace(null_gradient=gradient, gram=gram), units
