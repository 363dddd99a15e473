"""A union-find forest over row indexes. `parent` starts as `np.arange(row_count)`."""

from goldhub.common.arrays import IntArray
from goldhub.common.kernels import njit_no_alloc


@njit_no_alloc
def find_root(parent: IntArray, row: int) -> int:
    """Return the root of the tree that contains `row`, halving the path to it."""
    while parent[row] != row:
        parent[row] = parent[parent[row]]
        row = parent[row]
    return row


@njit_no_alloc
def union_links(parent: IntArray, left: IntArray, right: IntArray) -> None:
    """Add links to the union-find forest `parent`."""
    for i in range(len(left)):
        left_root, right_root = find_root(parent, left[i]), find_root(parent, right[i])
        parent[max(left_root, right_root)] = min(left_root, right_root)
