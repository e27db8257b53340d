"""Splits a pytree into arrays under readable keys and a description of its structure, and back.

The description is a Python literal. Reading it imports nothing and unpickles nothing, since another
client wrote it. Each node is a tuple that starts with its kind:

    ("array", key)
    ("random key", key, implementation)
    ("node", module, class name, literal of its auxiliary data or None, {label: child})
"""

import ast
import sys
from typing import Any

import jax
from jax import tree_util

Description = tuple[Any, ...]

_BUILT_IN: dict[str, type] = {"NoneType": type(None), "dict": dict, "list": list, "tuple": tuple}


def flatten(tree: Any) -> tuple[dict[str, Any], str | None]:
    """A flat dict of arrays needs no description, and is what other clients publish."""
    leaves: dict[str, Any] = {}
    description = _describe(tree, (), leaves)
    is_flat = type(tree) is dict and all(tree.get(key) is leaf for key, leaf in leaves.items())
    return leaves, None if is_flat and 0 < len(leaves) == len(tree) else repr(description)


def unflatten(arrays: dict[str, jax.Array], description: str) -> Any:
    return _rebuild(ast.literal_eval(description), arrays, {}, make_nodes=True)


def leaves_of(arrays: dict[str, jax.Array], description: str) -> dict[str, jax.Array]:
    """Gives the leaves by key, whatever has become of the classes that held them."""
    leaves: dict[str, jax.Array] = {}
    _rebuild(ast.literal_eval(description), arrays, leaves, make_nodes=False)
    return leaves


def shape_like(leaves: dict[str, jax.Array], like: Any) -> Any:
    wanted: dict[str, Any] = {}
    _describe(like, (), wanted, unwrap_keys=False)
    if different := sorted(wanted.keys() ^ leaves.keys()):
        raise ValueError(f"only one of `like` and the published tree has the arrays {different}")
    for key, leaf in wanted.items():
        if getattr(leaf, "shape", found := leaves[key].shape) != found:
            raise ValueError(
                f"{key!r} was published with shape {found}, but `like` has {leaf.shape}"
            )
    return jax.tree.unflatten(jax.tree.structure(like), [leaves[key] for key in wanted])


def _describe(
    tree: Any, path: tuple[str, ...], leaves: dict[str, Any], unwrap_keys: bool = True
) -> Description:
    seen = iter([False])  # Only the root is not a leaf, which gives one level of the tree.
    children, level = tree_util.tree_flatten_with_path(tree, lambda _: next(seen, True))
    node = level.node_data()
    if node is None:
        return _describe_leaf(tree, path, leaves, unwrap_keys)
    described = {}
    for child_path, child in children:
        label = tree_util.keystr(child_path, simple=True)
        while label in described:
            label += "'"
        described[label] = _describe(child, (*path, label), leaves, unwrap_keys)
    kind, auxiliary = node
    return ("node", kind.__module__, kind.__qualname__, _literal(auxiliary), described)


def _describe_leaf(
    leaf: Any, path: tuple[str, ...], leaves: dict[str, Any], unwrap_keys: bool
) -> Description:
    # Escaping keeps the keys of different leaves apart, and apart from the description's.
    key = "/".join(label.replace("\\", "\\\\").replace("/", "\\/") for label in path)
    key = "\\" + key if key.startswith(".") else key
    is_key = isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    if is_key and unwrap_keys:
        leaves[key] = jax.random.key_data(leaf)
        return ("random key", key, str(jax.random.key_impl(leaf)))
    leaves[key] = leaf
    return ("array", key)


def _literal(value: Any) -> str | None:
    try:
        return repr(value) if ast.literal_eval(repr(value)) == value else None
    except (SyntaxError, TypeError, ValueError):
        return None


def _rebuild(
    description: Description,
    arrays: dict[str, jax.Array],
    leaves: dict[str, jax.Array],
    make_nodes: bool,
) -> Any:
    match description:
        case ("array", key):
            leaves[key] = arrays[key]
        case ("random key", key, implementation):
            leaves[key] = jax.random.wrap_key_data(arrays[key], impl=implementation)
        case ("node", module, name, auxiliary, described):
            children = {
                label: _rebuild(x, arrays, leaves, make_nodes) for label, x in described.items()
            }
            return _make_node(
                _find_class(module, name) if make_nodes else None, auxiliary, children
            )
        case _:
            raise ValueError(f"a newer tensord published this structure: {description!r}")
    return leaves[key]


def _find_class(module: str, name: str) -> type | None:
    if module == "builtins":
        return _BUILT_IN.get(name)
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) else None


def _make_node(kind: type | None, auxiliary: str | None, children: dict[str, Any]) -> Any:
    if kind is None or auxiliary is None:
        return children
    leaf = jax.tree.structure(0)
    level = tree_util.PyTreeDef.from_node_data_and_children(
        tree_util.default_registry, (kind, ast.literal_eval(auxiliary)), [leaf] * len(children)
    )
    return level.unflatten(children.values())
