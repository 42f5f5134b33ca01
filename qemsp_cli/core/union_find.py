"""Disjoint sets as an int32 parent array. Element 0 stands for masked pixels and is never joined."""

import numpy as np
from numba.extending import register_jitable
from numpy import uint32

from qemsp_cli.jit import inline, kernel


@register_jitable
def make_sets(count: int) -> np.ndarray:
    """Return the parent array of singleton sets for the elements 0..count."""
    return np.arange(count + 1, dtype=np.int32)


@inline
def find_root(parent: np.ndarray, element: int) -> uint32:
    """Return the root of the set of `element`, with path halving."""
    node = uint32(element)
    while uint32(parent[node]) != node:
        parent[node] = parent[uint32(parent[node])]
        node = uint32(parent[node])
    return node


@inline
def find_shallow_root(parent: np.ndarray, element: int) -> uint32:
    """Return the root of a usually shallow tree. Two unconditional steps avoid a mispredicted branch."""
    return find_root(parent, parent[uint32(parent[element])])


@inline
def union_sets(parent: np.ndarray, first: int, second: int) -> uint32:
    """Join the sets of two roots under the smaller root, and return that root."""
    root = uint32(min(first, second))
    parent[uint32(max(first, second))] = root
    return root


def list_roots(parent: np.ndarray) -> np.ndarray:
    """Return the roots in the order of `enumerate_sets`, starting with 0."""
    return np.flatnonzero(parent == np.arange(len(parent), dtype=parent.dtype))


def enumerate_sets(parent: np.ndarray) -> tuple[np.ndarray, int]:
    """Return each element's set id in 1..n, ordered by the sets' first elements, and n."""
    set_ids = np.empty_like(parent)
    return set_ids, _assign_set_ids(parent, set_ids)


@kernel
def _assign_set_ids(parent: np.ndarray, set_ids: np.ndarray) -> int:
    # `union_sets` keeps every parent before its children, so one pass suffices.
    count = -1
    for element in range(len(parent)):
        count += parent[element] == element
        set_ids[element] = count
        set_ids[element] = set_ids[uint32(parent[element])]
    return count
