"""One page of search results."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ResultPage[Item]:
    total: int
    items: list[Item]
    exact: bool = True  # if false, `total` is an estimate
