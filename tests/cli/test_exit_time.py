import argparse

import numpy as np
import pytest

from bayeslasso_jax.cli import exit_time


def run(options):
    parser = argparse.ArgumentParser()
    exit_time.add_arguments(parser)
    exit_time.run(parser.parse_args(["--paths", "4000", *options.split()]))


def table(capsys):
    """Each label's simulated value, standard error and exact value, which must agree."""
    rows = {}
    for line in capsys.readouterr().out.splitlines()[4:]:
        label, *cells = line.rsplit(maxsplit=3)
        simulated, error, exact = rows[label] = [np.nan if c == "-" else float(c) for c in cells]
        assert np.isinf(exact) or abs(simulated - exact) <= 4 * error, label
    return rows


def test_exact_draws_agree_with_the_textbook(capsys):
    run("--lower -0.5 --upper 2")
    rows = table(capsys)
    assert rows["P(upper)"][1:] == pytest.approx([np.sqrt(0.16 / 4000), 0.2], rel=0.05)
    assert rows["mean time"][2] == 1
    assert rows["variance of time"][2] == pytest.approx((0.25 + 4) / 3, rel=1e-5)


def test_paths_that_never_arrive(capsys):
    run("--lower=-inf --drift -0.5")
    rows = table(capsys)
    assert rows["P(never arrives)"][2] == pytest.approx(1 - np.exp(-1), rel=1e-5)
    assert rows["mean time, upper"][2] == 2
    assert np.isnan(rows["mean time"][0])


@pytest.mark.slow
def test_censored_paths_are_not_averaged_in_as_exits(capsys):
    run("--dt 0.05 --horizon 1")
    rows = table(capsys)
    assert "mean time" not in rows
    restricted = 1 - 32 / np.pi**3 * np.exp(-(np.pi**2) / 8)
    assert rows["mean min(time, horizon)"][2] == pytest.approx(restricted, rel=1e-5)
    assert rows["P(censored)"][2] == pytest.approx(4 / np.pi * np.exp(-(np.pi**2) / 8), rel=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lower 2", "lower must be below upper"),
        ("--volatility 0", "volatility"),
        ("--paths 1", "--paths"),
        ("--seed -1", "--seed"),
        ("--no-bridge", "need --dt"),
        ("--dt 0 --horizon 1", "dt must be positive"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        run(options)
