"""How the default posterior mixes, costs and predicts on real data, beside other priors.

The losses are over five folds, each fitted by two short chains: the squared error, or the log loss.
"""

import time
from typing import Any

import jax
import numpy as np
from common import family_of, geometric_mean, header, load, parser_with_data, row
from sklearn.metrics import log_loss, mean_squared_error

import bayeslasso_jax as bl

SETS = ("hitters", "diabetes64", "crime", "eyedata", "gasoline", "riboflavin", "wheat")
SETS += ("colon", "leukemia")
KEY = jax.random.key(0)


def timed_fit(X: np.ndarray, y: np.ndarray, prior: Any, family: str, **lengths: Any) -> Any:
    """CPU seconds once compiled, and the posterior."""
    bl.sample(KEY, X, y, prior, family=family, num_warmup=1, num_samples=1)
    began = time.process_time()
    posterior = bl.sample(KEY, X, y, prior, family=family, **lengths)
    return time.process_time() - began, posterior


def lasso_prediction(X: np.ndarray, y: np.ndarray, folds: np.ndarray, family: str) -> np.ndarray:
    eta = np.empty(len(y))
    for k in np.unique(folds):
        cv = bl.cross_validate(X[folds != k], y[folds != k], family=family, standardize=True)
        eta[folds == k] = cv.path.at(cv.index_min).predict(X[folds == k])
    return eta if family == "gaussian" else 1 / (1 + np.exp(-eta))


def main() -> None:
    args, ratios = parser_with_data(__doc__, SETS).parse_args(), []
    titles = "time over Laplace's", "worst R-hat", "least ESS", "90% intervals cover"
    header("data", *titles, "loss over Laplace's", "the horseshoe's", "the lasso's")
    for name in args.sets:
        (X, y), family = load(args.data, name, standardise=False), family_of(name)
        (seconds, default), (plain, laplace) = (
            timed_fit(X, y, prior, family) for prior in (None, bl.priors.Laplace())
        )
        horseshoe = bl.sample(
            KEY, X, y, bl.priors.Horseshoe(), family=family, num_warmup=1, num_samples=1
        )
        held_out = [
            fit.kfold(5, num_samples=200, prob=0.9) for fit in (default, laplace, horseshoe)
        ]
        means = [result.prediction.mean for result in held_out]
        means.append(lasso_prediction(X, y, held_out[0].folds, family))
        loss = mean_squared_error if family == "gaussian" else log_loss
        ratios.append([loss(y, means[0]) / loss(y, mean) for mean in means[1:]])

        summary, (lower, upper) = default.summary(), held_out[0].prediction[3:]
        mixing = f"{summary.r_hat.max():.3f}", f"{np.min([summary.ess_bulk, summary.ess_tail]):.0f}"
        covered = f"{np.mean((lower <= y) & (y <= upper)):.0%}" if family == "gaussian" else ""
        row(name, f"{seconds / plain:.1f}", *mixing, covered, *(f"{r:.2f}" for r in ratios[-1]))
    best = geometric_mean(max(ratio[:2]) for ratio in ratios)
    print(f"\nOver the better of Laplace and the horseshoe, in the geometric mean: {best:.3f}")


if __name__ == "__main__":
    main()
