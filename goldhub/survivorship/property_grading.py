"""Grades that depend on what a property holds: a consent flag or an email address."""

from dataclasses import dataclass, replace

import pyarrow as pa

from goldhub.common.arrays import IntArray
from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeGroup, MergeSettings
from goldhub.model.rule_target import KeyPath
from goldhub.profiling.column_names import infer_semantic_type, split_words
from goldhub.profiling.consent_flags import FlagType, find_flag_type
from goldhub.survivorship.text_features import MALFORMED, REAL, RESTRICTIVE, match_pattern

_ATOM = r'[^@\s.,;:<>()"\\]+'
_EMAIL_JSON_PATTERN = rf'^"\s*{_ATOM}(\.{_ATOM})*@({_ATOM}\.)+[^@\s.,;:<>()"\\\d]{_ATOM}\s*"$'


@dataclass(frozen=True)
class PropertyGrading:
    flag_type: FlagType | None = None
    is_email: bool = False

    def adjust_grades(self, texts: pa.Array, grade: IntArray, clean_values: bool) -> None:
        """Raise the `grade` of each restrictive flag in the JSON `texts`, or lower that of each malformed email."""
        if self.flag_type:
            grade[match_pattern(texts, rf'(?i)^"?\s*({self.flag_type.restrictive_pattern})\s*"?$')] = RESTRICTIVE
        elif self.is_email and clean_values:
            grade[(grade == REAL) & ~match_pattern(texts, _EMAIL_JSON_PATTERN)] = MALFORMED


def find_property_gradings(entity: Entity | None, settings: MergeSettings) -> dict[KeyPath, PropertyGrading]:
    """Return the grading of each flag and email property of `entity`. A merge rule for a flag disables its grading."""
    ruled_paths = replace(settings, groups=()).get_instance_strategies(entity)
    leaves = entity.get_leaves() if entity else []
    # A nested flag makes its structure merge by property, which would mix two addresses.
    address_paths = {leaf.keys[:-1] for leaf in leaves if infer_semantic_type(leaf.keys[-1]) == "street"} - {()}
    gradings = {}
    for leaf in leaves:
        if flag_type := find_flag_type(leaf.keys[-1]):
            has_rule = any(leaf.keys[:length] in ruled_paths for length in range(1, len(leaf.keys) + 1))
            if not (has_rule or "*" in leaf.steps[:-1] or leaf.keys[:-1] in address_paths):
                gradings[leaf.keys] = PropertyGrading(flag_type)
        elif _is_email_name(leaf.keys[-1]):
            gradings[leaf.keys] = PropertyGrading(is_email=True)
    return gradings


def _is_email_name(name: str) -> bool:
    words = [word.rstrip("0123456789") for word in split_words(name)]
    return infer_semantic_type(name) == "email" or not {"email", "emails", "mail", "smtp"}.isdisjoint(words)


def remove_flags_from_groups(groups: tuple[MergeGroup, ...], flag_paths: set[KeyPath]) -> tuple[MergeGroup, ...]:
    """Return `groups` without `flag_paths`, since a group would discard the opt-out of a record that it excludes."""
    return tuple(
        replace(group, paths=tuple(path for path in group.paths if (path,) not in flag_paths)) for group in groups
    )
