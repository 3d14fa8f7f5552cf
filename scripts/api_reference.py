"""Write docs/api.md from the signatures and docstrings of everything public."""

import argparse
import dataclasses
import enum
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import bayeslasso_jax
from bayeslasso_jax import brownian, estimators, frames, mode, plots, tuning
from bayeslasso_jax.posterior.marginals import Marginals
from bayeslasso_jax.posterior.questions.evidence import Evidence
from bayeslasso_jax.posterior.questions.k_fold import KFold
from bayeslasso_jax.posterior.questions.leave_one_out import Loo
from bayeslasso_jax.posterior.questions.prediction import Prediction
from bayeslasso_jax.posterior.questions.selection import Selection
from bayeslasso_jax.posterior.questions.summary import Summary
from bayeslasso_jax.posterior.questions.survival import SurvivalCurves

PAGE = Path(__file__).resolve().parents[1] / "docs" / "api.md"
INTRODUCTION = """\
# API

<!-- Written by scripts/api_reference.py. Edit the docstrings, then run it. -->

Names are those of `import bayeslasso_jax as bl`, and `help()` shows the same text. `estimators` and
`plots` are imported separately: `from bayeslasso_jax import estimators, plots`. Results are listed
under the names of their types. The examples take `jax`, `jax.numpy as jnp`, `numpy as np` and the
name that they describe as imported. Anything not listed here or on the pages linked is internal."""

# Each topic's page in the manual, and the subpackages that define its names.
TOPICS = {
    "The mode": ("mode.md", {"mode"}),
    "The posterior": ("posterior.md", {"posterior"}),
    "Priors": ("posterior.md#priors", {"priors"}),
    "Derivatives and tuning": ("tuning.md", {"tuning"}),
    "Likelihoods, penalties and designs": ("extending.md", {"families", "penalties", "designs"}),
    "Data frames": ("frames.md", {"frames"}),
    "Saved models": ("saving.md", {"loading"}),
    "Exit times": ("exit-times.md", {"brownian"}),
    "Many problems": ("devices.md#many-problems", {"batch"}),
    "Conventions": ("conventions.md", {"conventions"}),
    "Estimators": ("estimators.md", {"estimators"}),
    "Plots": ("plots.md", {"plots"}),
    "Failures": ("troubleshooting.md", {"numerics"}),
}
INTERNAL = {
    *("rounded", "on_device", "unrounded", "scalars", "warn_unless_mixed", "data"),
    *("for_columns", "resolve", "exchangeable", "log_hyperprior", "in_units", "within_bounds"),
    *("fixed_numbers", "follows_noise", "hyperpriors", "unit_given", "inclusion_given"),
    *("null_weight", "learns_slab", "default_expected_effects"),
    *("can_augment", "is_discrete", "standardised", "centred", "suits_gibbs", "unread"),
    *("fitted_draws", "as_frame"),
    *("at_draws", "codes_of", "subset", "padded", "with_ones", "transpose_times_in_blocks"),
}
"""Methods that other modules of the package call."""
SECTION = re.compile(r"^(Args|Attributes|Returns|Raises|Example):\n((?:(?: .*)?\n)*)", re.MULTILINE)
ENTRY = re.compile(r"([*\w]+(?:,\s+[*\w]+)*):\s(.*)", re.DOTALL)


def exported(module: ModuleType, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from exported(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def result_types() -> dict[str, type]:
    found = [value for module in (mode, tuning, brownian) for _, value in exported(module)]
    found += [
        bayeslasso_jax.Posterior,
        Summary,
        Prediction,
        SurvivalCurves,
        Loo,
        KFold,
        Evidence,
        Selection,
        Marginals,
        frames.Encoding,
    ]
    return {value.__name__: value for value in found if fields(value)}


@functools.cache
def public() -> dict[str, Any]:
    """Everything public by its name, with the results last."""
    results = result_types()
    named = [
        *exported(bayeslasso_jax),
        *exported(estimators, "estimators."),
        *exported(plots, "plots."),
    ]
    return {name: value for name, value in named if name not in results} | results


def fields(value: Any) -> list[str]:
    """The public fields of a dataclass or a named tuple."""
    if not inspect.isclass(value):
        return []
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value) if field.name[0] != "_"]
    return list(getattr(value, "_fields", ()))


def is_called(value: Any) -> bool:
    """Whether users call it, as opposed to receiving it, catching it or deriving from it."""
    if not inspect.isclass(value):
        return callable(value)
    received = issubclass(value, BaseException | enum.Enum) or value in result_types().values()
    return not (received or inspect.isabstract(value))


def is_for_subclasses(value: Any) -> bool:
    """Whether its methods are what a subclass supplies, and only the package calls."""
    bases = tuple(base for base in public().values() if inspect.isabstract(base))
    return inspect.isclass(value) and issubclass(value, bases)


def docstring(value: Any) -> str:
    """Its own docstring. Inherited and generated ones vary with Python and the dependencies."""
    text = inspect.cleandoc(value.__doc__ or "")
    return "" if inspect.isclass(value) and text.startswith(f"{value.__name__}(") else text


def members(value: Any) -> dict[str, Any]:
    """A class's documented methods and properties, but for those of a public or foreign base."""
    if not inspect.isclass(value):
        return {}
    described = [base for base in value.__mro__[1:] if base in public().values()]
    found: dict[str, Any] = {}
    for base in value.__mro__:
        if any(issubclass(other, base) for other in described):
            continue
        for name, member in vars(base).items():
            if isinstance(member, staticmethod | classmethod):
                member = member.__func__
            function = _getter(member) or member
            if name[0] == "_" or not callable(function):
                continue
            function = inspect.unwrap(function)
            is_ours = inspect.isfunction(function) and function.__module__.startswith("bayeslasso")
            if is_ours and docstring(member) and name not in INTERNAL:
                found.setdefault(name, member)
    return found


def _getter(member: Any) -> Any:
    if isinstance(member, functools.cached_property):
        return member.func
    return member.fget if isinstance(member, property) else None


def parameters(value: Any) -> list[inspect.Parameter]:
    is_class = inspect.isclass(value) and inspect.isfunction(value.__init__)
    found = inspect.signature(value.__init__ if is_class else value).parameters.values()
    return [parameter for parameter in found if parameter.name not in ("self", "cls")]


def sections(text: str) -> dict[str, str]:
    """The Google-style sections of a docstring, by their titles."""
    return {title: textwrap.dedent(body).strip() for title, body in SECTION.findall(text + "\n")}


def entries(section: str) -> Iterator[tuple[list[str], str]]:
    """The names that each item of a section describes, if any, and what it says."""
    for item in filter(None, re.split(r"\n(?=\S)", section)):
        match = ENTRY.fullmatch(item)
        yield (re.split(r",\s+", match[1]), match[2]) if match else ([], item)


class _Verbatim(str):
    __repr__ = str.__str__


def _default(value: Any) -> Any:
    if value is inspect.Parameter.empty:
        return value
    text = f'"{value}"' if isinstance(value, str) else repr(value)
    return _Verbatim(getattr(value, "__name__", "..." if " at 0x" in text else text))


def _signature(name: str, value: Any) -> str:
    """Without annotations, which print differently from one version of Python to the next."""
    bare = [p.replace(annotation=p.empty, default=_default(p.default)) for p in parameters(value)]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 100, subsequent_indent="    ")
    # Not "python", which check_documents.py would run.
    return f"```py\n{call}\n```"


def _prose(text: str) -> str:
    """Code in single backquotes, and the rest safe from being read as Markdown."""
    parts = re.split(r"``(.+?)``", text, flags=re.DOTALL)
    parts[::2] = [re.sub(r"([*<])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def _blocks(text: str) -> Iterator[str]:
    for paragraph in filter(str.strip, SECTION.sub("", text + "\n").strip().split("\n\n")):
        yield paragraph if paragraph.startswith("    ") else _prose(paragraph)
    for title, body in sections(text).items():
        if title == "Example":
            yield f"```pycon\n{body}\n```"
        elif title in ("Returns", "Raises"):
            yield f"**{title}:** {_prose(' '.join(body.split()))}"
        else:
            yield from ["**Attributes:**"] * (title == "Attributes")
            yield "\n".join(_item(*entry) for entry in entries(body))


def _item(names: list[str], text: str) -> str:
    label = ", ".join(f"`{name}`" for name in names) + ": " * bool(names)
    return f"- {label}{_prose(' '.join(text.split()))}"


def _describe(name: str, value: Any) -> Iterator[str]:
    yield f"### `{name}`"
    if is_called(value):
        yield _signature(name, value)
    yield from _blocks(docstring(value))
    if isinstance(value, enum.EnumType):
        yield ", ".join(f"`{member.name}` = {member.value}" for member in value)
    found = members(value)
    if properties := {label: member for label, member in found.items() if _getter(member)}:
        yield "**Properties:**"
        yield "\n".join(_item([label], docstring(member)) for label, member in properties.items())
    for label, member in found.items():
        if label not in properties:
            yield f"#### `{name}.{label}`"
            yield _signature(label, member)
            yield from _blocks(docstring(member))


def generate() -> str:
    topic_of = {part: title for title, (_, parts) in TOPICS.items() for part in parts}
    grouped: dict[str, dict[str, Any]] = {title: {} for title in TOPICS}
    for name, value in public().items():
        grouped[topic_of[value.__module__.split(".")[1]]][name] = value
    contents, blocks = ["| Topic | Names |", "|---|---|"], []
    for title, named in grouped.items():
        if not named:
            continue
        links = ", ".join(f"[`{name}`](#{name.replace('.', '').lower()})" for name in named)
        contents.append(f"| [{title}]({TOPICS[title][0]}) | {links} |")
        blocks += [f"## {title}", f"See [the manual]({TOPICS[title][0]})."]
        blocks += [block for name, value in named.items() for block in _describe(name, value)]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *blocks]) + "\n"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(generate(), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
