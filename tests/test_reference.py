"""``help()`` is enough, and docs/api.md says the same."""

import inspect

import pytest

from scripts import api_reference as reference

PUBLIC = reference.public()
CALLED = {name: value for name, value in PUBLIC.items() if reference.is_called(value)}
METHODS = {
    f"{name}.{label}": member
    for name, value in PUBLIC.items()
    for label, member in reference.members(value).items()
    if callable(member) and not reference.is_for_subclasses(value)
}


def named_under(title, value):
    section = reference.sections(reference.docstring(value)).get(title, "")
    return {name.lstrip("*") for names, _ in reference.entries(section) for name in names}


def assert_describes_its_call(value):
    parameters = reference.parameters(value)
    assert not [p.name for p in parameters if p.kind is p.VAR_KEYWORD], "list the options"
    assert named_under("Args", value) == {p.name for p in parameters}
    if not inspect.isclass(value):
        returns_nothing = inspect.signature(value).return_annotation in (None, "None")
        assert returns_nothing or reference.sections(reference.docstring(value)).get("Returns")


def test_the_page_is_what_the_script_writes():
    current = reference.PAGE.read_text(encoding="utf-8") == reference.generate()
    assert current, "run scripts/api_reference.py"


def test_the_page_has_nothing_that_would_be_run_or_that_varies():
    page = reference.generate()
    assert "```python" not in page
    assert " at 0x" not in page


def test_every_kind_of_name_is_found():
    assert {"lasso", "priors.Laplace", "estimators.Lasso", "plots.traces", "Wiener"} <= set(CALLED)
    assert {"Solution", "Tuned", "Summary", "ExitSample"} <= set(reference.result_types())
    assert {"BrownianExit.cdf", "Wiener.trials", "estimators.Lasso.fit"} <= set(METHODS)


@pytest.mark.parametrize("name", CALLED)
def test_a_function_or_class_gives_its_arguments_its_result_and_an_example(name):
    assert_describes_its_call(CALLED[name])
    assert ">>> " in reference.sections(reference.docstring(CALLED[name])).get("Example", "")


@pytest.mark.parametrize("name", METHODS)
def test_a_method_gives_its_arguments_and_its_result(name):
    assert_describes_its_call(METHODS[name])


@pytest.mark.parametrize("name", reference.result_types())
def test_a_result_lists_its_fields(name):
    assert set(reference.fields(PUBLIC[name])) <= named_under("Attributes", PUBLIC[name])
