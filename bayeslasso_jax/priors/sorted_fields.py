"""A NumPyro distribution as a pytree whose leaves have the same order in every process.

NumPyro orders a distribution's fields by their hashes, so a stored program would get them mixed up.
"""

from typing import Any

import jax
from numpyro.distributions import Distribution

from bayeslasso_jax.numerics.pytrees import Pytree, static


class _Sorted(Pytree):
    data: dict[str, Any]
    kind: Any = static()
    details: tuple = static()


def sort_fields(tree: Any) -> Any:
    def one(law: Any) -> Any:
        if not isinstance(law, Distribution) or type(law).tree_flatten != Distribution.tree_flatten:
            return law
        values, details = law.tree_flatten()
        data = dict(zip(law.gather_pytree_data_fields(), sort_fields(values), strict=True))
        named = zip(law.gather_pytree_aux_fields(), details, strict=True)
        return _Sorted(data, type(law), tuple(sorted(named)))

    return jax.tree.map(one, tree, is_leaf=lambda part: isinstance(part, Distribution))


def restore_fields(tree: Any) -> Any:
    def one(law: Any) -> Any:
        if not isinstance(law, _Sorted):
            return law
        details = tuple(dict(law.details)[name] for name in law.kind.gather_pytree_aux_fields())
        values = tuple(law.data[name] for name in law.kind.gather_pytree_data_fields())
        return law.kind.tree_unflatten(details, restore_fields(values))

    return jax.tree.map(one, tree, is_leaf=lambda part: isinstance(part, _Sorted))
