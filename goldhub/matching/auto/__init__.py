"""The `auto` matcher: a probabilistic model that is trained without labels."""

from goldhub.matching.auto.matcher import AutoMatcher, train_matcher

__all__ = ["AutoMatcher", "train_matcher"]
