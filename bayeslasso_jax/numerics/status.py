"""How a computation ended: a code under a trace, an exception outside one."""

import enum

import numpy as np
from jax import Array
from jax.typing import ArrayLike

from bayeslasso_jax.numerics.arrays import xp
from bayeslasso_jax.numerics.tracing import is_traced

_USE_FLOAT64 = "Under jit, vmap or batched, turn on float64 if it is off (jax_enable_x64)."


class Status(enum.IntEnum):
    """The ``status`` field of a result. Anything but ``OK`` comes with NaN for the numbers."""

    OK = 0
    INVALID_INPUT = 1
    NOT_CONVERGED = 2
    NO_OPTIMUM = 3
    FACTORISATION_FAILED = 4
    PRECISION_LOST = 5
    TOLERANCE_TOO_SMALL = 6

    @property
    def message(self) -> str:
        """What went wrong, and what to change."""
        return _MESSAGES[self]


_MESSAGES = {
    Status.OK: "Success.",
    Status.INVALID_INPUT: (
        "An input is NaN, infinite or out of range, or is too large or small to square in this "
        "precision. Call the function outside jit and vmap to have it named, or rescale the data."
    ),
    Status.NOT_CONVERGED: (
        "The solution could not be certified, most likely because the columns in use are too "
        f"nearly collinear for this precision. Raise lam or l2. {_USE_FLOAT64}"
    ),
    Status.NO_OPTIMUM: (
        "No finite optimum exists: the unpenalised columns separate the classes, or the zero "
        "counts, or put the events in order. "
        "Penalise them, with a positive lam and penalty weight or a positive l2."
    ),
    Status.FACTORISATION_FAILED: (
        "The sampler's linear algebra lost all accuracy, as happens when the data have almost "
        "no noise or the posterior is improper. Give sigma2 a value, or a prior that keeps it "
        f"away from zero. {_USE_FLOAT64}"
    ),
    Status.PRECISION_LOST: (
        "A column of X, or y, varies so little beside its size that float32 has blurred it. "
        f"Subtract its mean before it is rounded. {_USE_FLOAT64}"
    ),
    Status.TOLERANCE_TOO_SMALL: (
        "tol asks for a duality gap smaller than rounding error. Raise tol, or leave it out."
    ),
}


class NumericalError(RuntimeError):
    """A computation on valid input failed; ``status`` says how."""

    def __init__(self, status: Status) -> None:
        super().__init__(status)
        self.status = status

    def __str__(self) -> str:
        return self.status.message


class NotMixedWarning(UserWarning):
    """An answer rests on chains that have not mixed."""


def input_status(valid: Array, blurred: Array) -> Array:
    """The status before any work is done."""
    status = xp.where(blurred, Status.PRECISION_LOST.value, Status.OK.value)
    return xp.where(valid, status, Status.INVALID_INPUT.value).astype(np.int32)


def raise_on_failure(status: ArrayLike) -> None:
    """Raise for the first failure in ``status``. Under a trace, do nothing."""
    if is_traced(status):
        return
    codes = np.asarray(status)
    if codes.any():
        failure = Status(int(codes[codes != 0][0]))
        if failure is Status.INVALID_INPUT:
            raise ValueError(failure.message)
        raise NumericalError(failure)
