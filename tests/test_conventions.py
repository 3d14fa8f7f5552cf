"""The manual's recipes against coefficients from R's glmnet 5.0, run with thresh = 1e-20."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayeslasso_jax as bl
from tests.precision import tol

# NumPy promises never to change the stream of RandomState.
rng = np.random.RandomState(0)
X = rng.normal(size=(40, 4)) * [1, 3, 0.5, 2] + [1, -2, 0.5, 0]
ETA = X @ [1, 0.3, -1.5, 0]
Y = {
    "gaussian": 4 + 3 * ETA + rng.normal(size=40),
    "binomial": 1.0 * (ETA + rng.logistic(size=40) > 0),
}
WEIGHTED = {"weights": rng.uniform(0.5, 3, 40), "penalty_factor": [0, 2, 0.5, 3]}
LAMBDA = {"gaussian": 0.5, "binomial": 0.04}

# (family, alpha, intercept, standardize, with WEIGHTED): the intercept and the coefficients.
GLMNET = {
    ("gaussian", 1.0, True, True, False): [2.95722638, 2.26876179, 0.53968564, -1.93600178, 0.0],
    ("gaussian", 1.0, True, True, True): [2.73296053, 2.77449278, 0.46601279, -2.86551452, 0.0],
    ("gaussian", 1.0, False, True, False): [0.0, 2.84763424, 0.28464807, 0.0, 0.0],
    ("gaussian", 1.0, False, True, True): [0.0, 3.05968407, 0.20445665, -0.38875374, 0.0],
    ("gaussian", 0.4, True, True, False): [3.36326765, 2.39762717, 0.62584846, -2.81362754, 0.0],
    ("gaussian", 0.4, True, True, True): [3.09146072, 2.8245328, 0.57240972, -3.34755459, 0.0],
    ("gaussian", 0.4, True, False, True): [3.10849213, 2.78057764, 0.67078985, -2.90606306, 0.0],
    ("gaussian", 0.4, False, True, False): [0.0, 2.91257084, 0.3658872, 0.0, 0.13791565],
    ("gaussian", 0.4, False, True, True): [0.0, 3.16013427, 0.31771208, -0.64253889, 0.09649722],
    ("gaussian", 0.4, False, False, True): [0.0, 3.12821885, 0.40104817, -0.46933767, 0.21711012],
    ("binomial", 1.0, True, True, False): [-0.56520124, 0.41610917, 0.08917587, 0.0, -0.11092648],
    ("binomial", 1.0, True, True, True): [-0.79371696, 0.60883584, 0.11665575, -0.57127225, 0.0],
    ("binomial", 1.0, False, True, False): [0.0, 0.31783291, 0.1329232, -0.39942573, -0.14228687],
    ("binomial", 1.0, False, True, True): [0.0, 0.52530742, 0.18815735, -1.26989072, 0.0],
    ("binomial", 0.4, True, True, False): [
        -0.46994238,
        0.4801374,
        0.12124282,
        -0.19874863,
        -0.16087127,
    ],
    ("binomial", 0.4, True, True, True): [
        -0.66039007,
        0.64377297,
        0.15639298,
        -0.77325768,
        -0.01587767,
    ],
    ("binomial", 0.4, True, False, True): [
        -0.61378954,
        0.64588798,
        0.20039316,
        -0.65044315,
        -0.05967743,
    ],
    ("binomial", 0.4, False, True, False): [0.0, 0.41770607, 0.15523437, -0.61290913, -0.18349673],
    ("binomial", 0.4, False, True, True): [0.0, 0.57160879, 0.20409439, -1.31075707, -0.05859187],
    ("binomial", 0.4, False, False, True): [0.0, 0.56620477, 0.24731079, -1.08883603, -0.1015258],
}


@pytest.fixture(scope="module")
def like_glmnet():
    page = (Path(__file__).parents[1] / "docs" / "conventions.md").read_text(encoding="utf-8")
    names = {}
    exec(
        re.search(r"^def like_glmnet.*?(?=^print)", page, re.M | re.S)[0],
        {"np": np, "bl": bl},
        names,
    )
    return names["like_glmnet"]


@pytest.mark.parametrize("case", GLMNET, ids=str)
def test_the_recipe_gives_the_coefficients_of_glmnet(like_glmnet, case):
    family, alpha, intercept, standardize, weighted = case
    options = {"intercept": intercept, "standardize": standardize} | (WEIGHTED if weighted else {})
    found = like_glmnet(X, Y[family], LAMBDA[family], alpha, family, **options)
    assert_allclose(np.hstack(found), GLMNET[case], rtol=0, atol=tol(1e-7, 1e-3))


@pytest.mark.parametrize("alpha", [1.0, 0.4])
@pytest.mark.parametrize("family", Y)
def test_the_table_gives_them_with_the_defaults_of_glmnet(family, alpha):
    total, s = len(X) * LAMBDA[family], Y[family].std() if family == "gaussian" else 1
    fit = bl.lasso(
        X, Y[family], total * alpha, l2=total * (1 - alpha) / s, standardize=True, family=family
    )
    expected = GLMNET[family, alpha, True, True, False]
    assert_allclose(np.hstack([fit.intercept, fit.coef]), expected, rtol=0, atol=tol(1e-7, 1e-3))
