"""Data Hub's weighted rules."""

from goldhub.matching.rules.matcher import RuleMatcher

__all__ = ["RuleMatcher"]
