"""How the default posterior mixes and predicts on real data, beside the cross-validated lasso."""

import jax
import numpy as np
from common import family_of, header, load, parser_with_data, row
from sklearn.linear_model import LassoCV
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayeslasso_jax as bl

SETS = ("hitters", "eyedata", "gasoline", "riboflavin", "colon")


def lasso_prediction(X: np.ndarray, y: np.ndarray, X_new: np.ndarray, family: str) -> np.ndarray:
    if family == "gaussian":
        rival = LassoCV(cv=KFold(10, shuffle=True, random_state=0), max_iter=10**5)
        return make_pipeline(StandardScaler(), rival).fit(X, y).predict(X_new)
    cv = bl.cross_validate(X, y, family=family, standardize=True)
    return np.asarray(jax.nn.sigmoid(cv.path.at(cv.index_min).predict(X_new)))


def main() -> None:
    args = parser_with_data(__doc__, SETS).parse_args()
    jax.config.update("jax_enable_x64", True)
    key = jax.random.key(0)
    titles = "R-hat of σ and scale", "worst R-hat", "90% intervals cover", "loss over the lasso's"
    header("data", *titles)
    for name in args.sets:
        (X, y), family = load(args.data, name, standardise=False), family_of(name)
        gaussian = family == "gaussian"
        r_hat = bl.sample(key, X, y, family=family).summary().r_hat
        mean, lower, upper, lasso = np.empty((4, len(y)))
        folds = (KFold if gaussian else StratifiedKFold)(5, shuffle=True, random_state=0)
        for train, test in folds.split(X, y):
            prediction = bl.sample(key, X[train], y[train], family=family).predict(X[test], 0.9)
            mean[test], lower[test], upper[test] = prediction.mean, *prediction[3:]
            lasso[test] = lasso_prediction(X[train], y[train], X[test], family)
        loss = mean_squared_error if gaussian else log_loss
        covered = f"{np.mean((lower <= y) & (y <= upper)):.0%}" if gaussian else ""
        mixing = f"{r_hat[X.shape[1] + 1 :].max():.3f}", f"{r_hat.max():.3f}"
        row(name, *mixing, covered, f"{loss(y, mean) / loss(y, lasso):.2f}")


if __name__ == "__main__":
    main()
