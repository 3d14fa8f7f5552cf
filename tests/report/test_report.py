import dataclasses
import json
import re

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from bayeslasso_jax.report import analysis, page, text
from bayeslasso_jax.report.files import Findings, to_json
from bayeslasso_jax.tables import read_table, read_training_rows


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise\x1b[2J": rng.normal(size=60), "sigma": rng.normal(size=60) * 100})
    frame["shop"] = np.repeat(["a", "b", "c"], [30, 20, 10])
    effect = np.repeat([0, 6, -6], [30, 20, 10])
    frame["y"] = 0.1 * frame["sigma"] + effect + 0.3 * rng.normal(size=60)
    path = tmp_path_factory.mktemp("report") / "data.parquet"
    frame.to_parquet(path)
    design = read_training_rows(read_table(path), "y")
    fitted = analysis.analyse(design.X, design.y, analysis.Settings())
    return Findings("data.parquet", design, fitted, None)


def test_levels_are_compared_with_the_average_row(findings):
    html = page.to_html(findings)
    for level, truth in {"a": -1, "b": 5, "c": -7}.items():
        ends = re.search(rf"<tr><td>{level}</td>.*?>([^<]+) to ([^<]+)<", html, re.S).groups()
        assert [float(end.replace("−", "-")) for end in ends] == pytest.approx([truth] * 2, abs=0.4)


def test_a_long_table_shows_what_matters_and_says_so(findings, monkeypatch):
    monkeypatch.setattr(text, "ROWS_SHOWN", 2)
    lines = text.summary_text(findings.analysis).splitlines()
    assert lines[1].startswith("* sigma")
    assert lines[3] == ""
    assert any("the 2 of 5 variables that matter most" in line for line in lines)


def test_control_characters_do_not_reach_the_terminal(findings):
    assert r"noise\x1b[2J" in text.summary_text(findings.analysis)


def test_columns_line_up_under_wide_and_combining_characters():
    rows = [["  築地", "1.50", "-"], ["* e\u0301", "10,000", "1e+09"]]
    assert text.align(rows) == ["  築地    1.50      -", "* e\u0301     10,000  1e+09"]


def test_many_rows_are_selected_from_a_sample(monkeypatch):
    monkeypatch.setattr(analysis, "_SELECTION_ROWS", 150)
    X, noise = np.split(np.random.default_rng(0).normal(size=(400, 6)), [5], axis=1)
    fitted = analysis.analyse(X, 2 * X[:, 1] + noise[:, 0], analysis.Settings())
    assert fitted.selected.tolist() == [False, True, False, False, False]
    assert 150 <= len(fitted.selection.rows) <= 152 and fitted.selection.method == "loo"
    assert fitted.performance.value == pytest.approx(0.8, abs=0.06)
    assert any("judged on a sample of 15" in note for note in fitted.notes)


def test_the_page_leads_with_held_out_performance_unless_that_is_unchecked(findings):
    fitted = findings.analysis
    r2 = r2_score(fitted.y, fitted.selection.held_out)
    assert fitted.performance.value == pytest.approx(r2) and 0.9 < r2 < fitted.posterior.r2().max()
    lead = page.to_html(findings).split('<div class="box">')[1]
    assert (
        lead.lstrip().startswith("<p><strong>On rows that it had not seen") and f"{r2:.3f}" in lead
    )
    doubted = dataclasses.replace(fitted.selection, reliable=False, matches=False)
    output = " ".join(text.summary_text(dataclasses.replace(fitted, selection=doubted)).split())
    assert output.count("could not be checked") == 2 and "as well" not in output


@pytest.mark.very_slow
def test_a_yes_or_no_page_has_auc_odds_ratios_sets_and_forced_variables(tmp_path):
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.normal(size=(200, 16))).add_prefix("_$x").assign(twin=lambda f: f["_$x1"])
    )
    frame["y"] = 2 * frame["twin"] + rng.logistic(size=200) > 0
    frame.to_parquet(tmp_path / "data.parquet")
    design = read_training_rows(read_table(tmp_path / "data.parquet"), "y", unshrunk=["_$x0"])
    options = {"family": "binomial", "reading": design.reading}
    fitted = analysis.analyse(design.X, design.y, analysis.Settings(), **options)
    findings = Findings("data.parquet", design, fitted, None)
    html, document = page.to_html(findings), json.loads(to_json(findings))
    auc = roc_auc_score(design.y, fitted.selection.held_out)
    assert document["performance"]["value"] == pytest.approx(auc) and f"AUC {auc:.2f}" in html
    assert [sorted(found) for found in document["credible_sets"]] == [["_$x1", "twin"]]
    assert document["settings"]["prior"] == "laplace-plus-sparse"
    assert [row["forced"] for row in document["variables"]] == [True] + [False] * 16
    cells = re.findall("<td>(.*?)</td>", html.split("<td>_$x0</td>")[1], re.S)
    assert cells[0] == "forced in" and "predicted chance" in html
    assert float(cells[2]) == pytest.approx(np.exp(fitted.summary.mean[0]), 0.005)
    assert re.search(r"^\+ _\$x0", text.summary_text(fitted), re.M)


@pytest.mark.parametrize(
    ("value", "written"),
    [(-0.0, "0"), (0.012345, "0.01235"), (9999.7, "10,000"), (3e-9, "3e-09"), (np.nan, "-")],
)
def test_numbers(value, written):
    assert text.number(value) == written
