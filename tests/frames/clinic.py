import numpy as np
import pandas as pd


def clinic(n=60, seed=0, gaps=False):
    """Five columns of design without gaps, as most tests have, so that programs are shared."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": rng.normal(60, 10, n),
            "site": rng.choice(["north", "South", "west"], n, p=[0.2, 0.6, 0.2]),
            "sex": rng.choice(["f", "m"], n),
        },
        index=rng.permutation(n) + 100,
    )
    y = 0.1 * X["age"] + 2 * (X["site"] == "west") - (X["sex"] == "m") + 0.5 * rng.normal(size=n)
    if gaps:
        X.iloc[::7, 0], X.iloc[3::9, 1] = np.nan, None
    return X, y


def by_hand(X):
    sites = {f"site={x}": X["site"] == x for x in ("north", "South", "west")}
    return pd.DataFrame({"age": X["age"], **sites, "sex=m": X["sex"] == "m"}).astype(float)
