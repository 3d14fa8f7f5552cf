"""A posterior that was read from a file, and so has neither its chains nor, usually, its rows."""

import dataclasses
import functools
from typing import Any, NoReturn

import numpy as np

from bayeslasso_jax.families import Family, get_family
from bayeslasso_jax.mode.saving import read_baseline
from bayeslasso_jax.numerics import pytrees
from bayeslasso_jax.posterior.questions import export, refusals
from bayeslasso_jax.posterior.questions.draws import Draws
from bayeslasso_jax.posterior.questions.summary import Trouble
from bayeslasso_jax.posterior.questions.survival import SurvivalDraws
from bayeslasso_jax.posterior.result import Posterior
from bayeslasso_jax.posterior.saving import ROW_GROUPS, read_rows
from bayeslasso_jax.priors import Prior
from bayeslasso_jax.storage import netcdf, parts

_SCALARS = ("intercept", "sigma", "scale", "dispersion", "df")
_OF_VERSION_1 = (
    "This file of draws has format version 1, which does not keep {}. The model.nc that "
    "`bayeslasso fit --out` writes, or Posterior.save, does; ArviZ can work from to_arviz()."
)


@dataclasses.dataclass(frozen=True, eq=False)
class File:
    tree: Any
    description: dict[str, Any]
    family: Family | None
    """None for a class of the user's that ``load`` was not given."""

    @property
    def is_whole(self) -> bool:
        """False for format version 1, which has only the draws."""
        return "predictor" in self.tree.children

    def array(self, group: str, name: str, default: Any = None) -> Any:
        found = group in self.tree.children and name in self.tree[group].data_vars
        return self.tree[group][name].to_numpy() if found else default


@pytrees.register
@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SavedPosterior(Posterior):
    """It reads from its file what a ``Posterior`` works out from its model and its chains."""

    file: File = dataclasses.field(kw_only=True, metadata={"static": True})

    @property
    def prior(self) -> Prior:
        if not self.file.is_whole:
            self._lacks(f"the prior, beyond its name, {self.prior_name}")
        return parts.build(self.file.description["prior"])

    @property
    def prior_name(self) -> str:
        return parts.class_name(self.file.description["prior"])

    @property
    def family(self) -> Family:
        if self.file.family is None:
            name = parts.class_name(self.file.description["family"])
            raise ValueError(f"A file cannot hold your own class. Pass load family={name}(…).")
        return self.file.family

    @property
    def data(self) -> NoReturn:
        self._require_chains("data")

    @property
    def has_offset(self) -> bool:
        return self.file.description["has_offset"]

    @property
    def trouble(self) -> Trouble:
        return Trouble(**self.file.description["trouble"])

    @property
    def column_sd(self) -> np.ndarray:
        return self._stored("column_sd", "the columns' sizes")

    @property
    def inclusion(self) -> np.ndarray:
        refusals.require_indicators(self)
        self.warn_unless_mixed()
        return self._stored("inclusion", "the probabilities of inclusion")

    @functools.cached_property
    def new_level_effects(self) -> dict[int, np.ndarray]:
        places = self.file.description["new_levels"]
        return {k: self.file.array("predictor", f"new_level_{k}") for k in places}

    @property
    def baseline(self) -> Any:
        return read_baseline(self.file.tree, self.family)

    def scalars(self, groups: bool = True) -> dict[str, np.ndarray]:
        own = {
            name: self.file.array("posterior", name) for name in self.file.description["scalars"]
        }
        learned = {name: own.pop(name) for name in self.family_parameters()}
        if groups and self.file.description["groups"]:
            own |= {f"scale[{label}]": x for label, x in self.group_scales().items()}
        return own | learned

    def group_scales(self) -> dict[Any, np.ndarray]:
        if not (labels := self.file.description["groups"]):
            raise ValueError("The prior of this saved model has no groups")
        drawn = self.file.array("posterior", "group_scale")
        kept = np.flatnonzero(~np.isnan(drawn[0, 0]))
        return {label: drawn[..., g] for label, g in zip(labels, kept, strict=True)}

    def family_parameters(self) -> dict[str, np.ndarray]:
        return {
            name: self.file.array("posterior", name) for name in self.file.description["learned"]
        }

    def host_draws(self) -> Draws:
        refusals.require_single(self)
        learned = {name: x.ravel() for name, x in self.family_parameters().items()}
        family, (chains, _, p) = self.family.replace(**learned), self.coef.shape
        if not (self.file.is_whole or family.has_independent_rows):
            self._lacks("the baseline of Cox's model")
        kind = Draws if family.has_independent_rows else SurvivalDraws
        X, y, offset, weights = read_rows(self.file.tree, p)
        return kind(
            self.unrounded("coef").reshape(-1, p),
            self.unrounded("shifted_intercept").ravel(),
            self.unrounded("sigma").ravel(),
            chains,
            family,
            X,
            y,
            offset,
            weights,
            self.file.array("predictor", "x_shift", np.zeros(p)),
            self.file.array("predictor", "y_shift", np.zeros(())),
        )

    def fitted_draws(self, method: str) -> Draws:
        if not self.file.is_whole:
            self._lacks(f"the rows of X, which {method} needs")
        if "constant_data" not in self.file.tree.children:
            raise ValueError(
                f"{method} needs the training rows, and this model was saved without them. "
                "save(path, rows=True) keeps them."
            )
        return self.host_draws()

    def to_arviz(self, log_likelihood: bool = True) -> Any:
        groups = self._groups(True)
        if not log_likelihood:
            groups.pop("log_likelihood", None)
        elif "constant_data" in groups:
            groups |= export.row_groups(self.host_draws(), True)
        internal = ("predictor", "baseline", "constant_data")
        return export.for_installed_arviz({k: x for k, x in groups.items() if k not in internal})

    def save(self, path: Any, *, rows: bool = False) -> None:
        if not self.file.is_whole:
            self._lacks("all that a saved model holds")
        if rows:
            self.fitted_draws("rows=True")
        netcdf.save(netcdf.sealed(self._groups(rows), self.file.description), path)

    def _groups(self, rows: bool) -> dict[str, Any]:
        children = self.file.tree.children.items()
        return {name: x.to_dataset() for name, x in children if rows or name not in ROW_GROUPS}

    def _require_chains(self, method: str) -> NoReturn:
        raise ValueError(
            f"{method} needs the sampler's own state, which a saved model does not keep. Call it "
            "before saving, or sample again."
        )

    def _stored(self, name: str, what: str) -> np.ndarray:
        if not self.file.is_whole:
            self._lacks(what)
        return self.file.array("predictor", name)

    @staticmethod
    def _lacks(what: str) -> NoReturn:
        raise ValueError(_OF_VERSION_1.format(what))


def restore(tree: Any, description: dict[str, Any] | None, family: Family | None) -> Posterior:
    description = description or _describe_version_1(tree)
    if parts.can_build(stored := description["family"]):
        family = parts.build(stored)
    elif family is not None and type(family).__name__ != stored["class"]:
        raise ValueError(f"The model's family is {stored['class']}, not {type(family).__name__}")
    file = File(tree, description, family)
    coef = file.array("posterior", "coef")

    def scalar(name: str, default: float) -> Any:
        drawn = file.array("posterior", name, np.full(coef.shape[:2], default))
        return file.array("predictor", name, drawn).reshape(drawn.shape)

    no_sampler: Any = {"model": None, "chains": None, "status": np.int32(0)}
    return SavedPosterior(
        coef=coef,
        intercept=file.array("posterior", "intercept", np.zeros(coef.shape[:2])),
        sigma=scalar("sigma", 1.0),
        scale=scalar("scale", np.nan),
        shifted_intercept=scalar("intercept", 0.0),
        local_scales=file.array("posterior", "local_scales"),
        diverging=file.array("sample_stats", "diverging"),
        latent={name: file.array("posterior", name) for name in description["latent"]},
        names=parts.build(description["names"]),
        encoding=parts.build(description["encoding"]),
        thin=description["thin"],
        file=file,
        **no_sampler,
    )


def _describe_version_1(tree: Any) -> dict[str, Any]:
    """What a later format states, as far as the draws and the attributes tell it."""
    drawn, family = tree["posterior"], get_family(tree.attrs["family"])
    divergences = int(tree["sample_stats"]["diverging"].sum())
    scalars, own = (
        [name for name in _SCALARS if name in drawn],
        ("coef", "group_scale", *_SCALARS[:3]),
    )
    return {
        "names": drawn["feature"].to_numpy().tolist(),
        "encoding": None,
        "family": parts.describe(family),
        "prior": {"class": tree.attrs["prior"]},
        "has_offset": "offset" in tree.attrs,
        "thin": 1,
        "scalars": scalars,
        "learned": list(family.hyperpriors()),
        "latent": [name for name in drawn.data_vars if name not in own],
        "groups": "group" in drawn.coords
        and drawn["group_scale"].dropna("group")["group"].to_numpy().tolist(),
        "new_levels": [],
        "trouble": Trouble(divergences, [], False)._asdict(),
    }
