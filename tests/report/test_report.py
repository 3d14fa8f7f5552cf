import re

import numpy as np
import pandas as pd
import pytest

from bayeslasso_jax.report import analysis, page, text
from bayeslasso_jax.report.files import Findings
from bayeslasso_jax.tables import build_design, read_table


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"noise\x1b[2J": rng.normal(size=60), "sigma": rng.normal(size=60) * 100})
    frame["shop"] = np.repeat(["a", "b", "c"], [30, 20, 10])
    effect = np.repeat([0, 6, -6], [30, 20, 10])
    frame["y"] = 0.1 * frame["sigma"] + effect + 0.3 * rng.normal(size=60)
    path = tmp_path_factory.mktemp("report") / "data.parquet"
    frame.to_parquet(path)
    design = build_design(read_table(path), "y")
    fitted = analysis.analyse(design.X, design.y, design.encoding.names, analysis.Settings())
    return Findings("data.parquet", design, fitted, None)


def test_levels_are_compared_with_the_average_row(findings):
    html = page.to_html(findings)
    for level, truth in {"a": -1, "b": 5, "c": -7}.items():
        ends = re.search(rf"<tr><td>{level}</td>.*?>([^<]+) to ([^<]+)<", html, re.S).groups()
        assert [float(end.replace("−", "-")) for end in ends] == pytest.approx([truth] * 2, abs=0.4)


def test_a_long_table_shows_what_matters_and_says_so(findings, monkeypatch):
    monkeypatch.setattr(text, "_ROWS_SHOWN", 2)
    lines = text.summary_text(findings.analysis).splitlines()
    assert lines[1].startswith("* sigma")
    assert lines[3] == ""
    assert any("the 2 of 5 variables that matter most" in line for line in lines)


def test_control_characters_do_not_reach_the_terminal(findings):
    assert r"noise\x1b[2J" in text.summary_text(findings.analysis)


def test_columns_line_up_under_wide_and_combining_characters():
    rows = [["  築地", "1.50", "-"], ["* e\u0301", "10,000", "1e+09"]]
    assert text._align(rows) == ["  築地    1.50      -", "* e\u0301     10,000  1e+09"]


def test_many_rows_are_selected_from_a_sample(findings, monkeypatch):
    monkeypatch.setattr(analysis, "_SELECTION_ROWS", 40)
    design = findings.design
    fitted = analysis.analyse(design.X, design.y, design.encoding.names, analysis.Settings())
    assert fitted.selected[:2].tolist() == [False, True]
    assert fitted.selection.reference_loss != findings.analysis.selection.reference_loss
    assert any("a sample of about 40 rows" in note for note in fitted.notes)


@pytest.mark.parametrize(
    ("value", "written"),
    [(-0.0, "0"), (0.012345, "0.01235"), (9999.7, "10,000"), (3e-9, "3e-09"), (np.nan, "-")],
)
def test_numbers(value, written):
    assert text.number(value) == written
