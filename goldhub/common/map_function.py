"""The type of a function that distributes work, such as the built-in `map` or a Dask cluster's."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

# Yields results in input order. On a cluster, the function and its arguments are pickled.
type MapFunction = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
