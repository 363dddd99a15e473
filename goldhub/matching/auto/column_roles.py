"""Assigns each column a role from its header and values, and so decides whether the records are people."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from goldhub.common.arrays import BoolArray, IntArray
from goldhub.matching.auto.column_types import (
    DELIMITED_LIST,
    MOST,
    NEARLY_ALL,
    SOME,
    YEAR_PATTERN,
    compute_match_rate,
    count_mean_words,
)
from goldhub.matching.auto.priors import PERSON_ROLES, Role
from goldhub.matching.auto.value_encoding import ADDRESS, CODE, COORDINATE, DATE, EMAIL, NAME, NUMBER, PHONE, TEXT, YEAR
from goldhub.profiling.column_names import infer_semantic_type, split_words

_IDENTIFIER_WORDS = frozenset(
    """ssn nino nin passport vat tin ein ean gtin upc isbn issn doi duns lei npi nhs siren siret cnpj cpf nif dni bsn
    abn stceg ustid national tax""".split()  # noqa: SIM905
)
_BIRTH_WORDS = frozenset({"birth", "born", "dob", "yob"})
_STAFF_WORDS = frozenset({"owner", "manager", "rep", "representative", "agent", "director", "assignee", "by"})
_NAME_HEADERS = "name", "organization", "title"
_NAME_WORDS = frozenset({"name", "title", "label"})
_GENERATION = re.compile(r"(?i)^(jn?r|junior|sn?r|senior|ii|iii|iv|2nd|3rd)\.?$")
_TIME_OF_DAY = re.compile(r"\d:(?!00)\d\d")
_MIN_BIRTH_YEAR_SPREAD = 10  # interquartile range
_MIN_CATEGORY_COLLISION_RATE = 0.03  # the probability that two rows have one value
_MAX_CATEGORY_COUNT, _MAX_NAMED_CATEGORY_COUNT = 60, 12  # distinct values; fewer if they resemble given names
_MAX_CODE_COLLISION_RATE = 0.001
_DUPLICATES_PER_ROW = 4  # collisions that the duplicates of an entity may explain
_MIN_TITLE_WORDS, _MAX_TITLE_WORDS = 1.8, 20
_MIN_UNNAMED_SHARE = 0.05  # of rows, for a further column to be chosen as their name
_MIN_TITLE_VARIETY = 1.2  # a work has this many times the distinct values of its author
_ROLES_BY_TYPE = {
    EMAIL: Role.EMAIL,
    PHONE: Role.PHONE,
    ADDRESS: Role.ADDRESS,
    COORDINATE: Role.LOCALITY,
    YEAR: Role.YEAR,
    DATE: Role.DATE,
    NUMBER: Role.QUANTITY,
}
_ROLES_BY_HEADER = {
    "house number": Role.ADDRESS,
    "street 2": Role.LOCALITY,
    "city": Role.LOCALITY,
    "postcode": Role.LOCALITY,
    "given": Role.GIVEN_NAME,
    "family": Role.FAMILY_NAME,
    "middle": Role.TEXT,
}


@dataclass(frozen=True)
class ColumnProfile:
    name: str
    column_type: int
    values: list[str]  # a sample
    hashes: IntArray  # [row]: the hash of the first value, or 0

    @cached_property
    def header(self) -> str | None:
        return infer_semantic_type(self.name)

    @cached_property
    def header_words(self) -> set[str]:
        return set(split_words(self.name))

    @cached_property
    def value_counts(self) -> IntArray:
        return np.unique(self.hashes[self.hashes != 0], return_counts=True)[1]

    @property
    def cardinality(self) -> int:
        return len(self.value_counts)

    @property
    def filled_count(self) -> int:
        return int(self.value_counts.sum())

    @property
    def collision_rate(self) -> float:
        """The probability that two rows with values have the same one."""
        return float(self.value_counts @ (self.value_counts - 1) / max(self.filled_count, 1) ** 2)


def infer_roles(columns: list[ColumnProfile]) -> IntArray:
    """Return the `Role` of each column."""
    roles = np.array([_infer_own_role(column) for column in columns], np.int64)
    is_title = np.array([_is_title(column, role) for column, role in zip(columns, roles, strict=True)])
    roles[_find_other_people(columns, roles, is_title)] = Role.TEXT
    if not _describes_people(columns, roles, is_title):
        _assign_name_role(columns, roles, is_title)
    elif len(columns) == 1 or len(_select_name_columns(columns, roles == Role.GIVEN_NAME)) > 1:
        # There is nothing but a name, or the sources have it in different columns: compare it as text.
        roles[np.isin(roles, (Role.GIVEN_NAME, Role.FAMILY_NAME))] = Role.NAME
    else:
        roles[is_title & [column.header == "name" for column in columns]] = Role.GIVEN_NAME
    # Many rows of one entity, as in a table of payments, make its own values look like a category.
    name_hashes = [column.hashes for column, role in zip(columns, roles, strict=True) if role <= Role.FAMILY_NAME]
    if name_hashes:
        rows = np.unique(np.sum(name_hashes, 0), return_index=True)[1]
        for index in np.flatnonzero((roles == Role.CATEGORY) & (len(rows) > _MAX_CATEGORY_COUNT)):
            role = _infer_own_role(replace(columns[index], hashes=columns[index].hashes[rows]))
            roles[index] = role if role in (Role.CODE, Role.IDENTIFIER) else Role.CATEGORY
    return roles


def _assign_name_role(columns: list[ColumnProfile], roles: IntArray, is_title: BoolArray) -> None:
    """Update `roles` for entities that are not people."""
    is_title = is_title | ((roles == Role.GIVEN_NAME) & [column.header == "name" for column in columns])
    roles[np.isin(roles, (Role.GIVEN_NAME, Role.FAMILY_NAME))] = Role.TEXT
    is_birth_date = roles == Role.BIRTH_DATE
    roles[is_birth_date] = [_ROLES_BY_TYPE[columns[index].column_type] for index in np.flatnonzero(is_birth_date)]
    if not is_title.any() and np.count_nonzero(roles == Role.TEXT) == 1:  # a name of one word
        is_title = (roles == Role.TEXT) & [column.column_type <= TEXT for column in columns]
    roles[_select_name_columns(columns, is_title)] = Role.NAME


def _infer_own_role(column: ColumnProfile) -> Role:
    """Return the role that the column has regardless of the other columns."""
    is_rare = column.collision_rate < _MAX_CODE_COLLISION_RATE + _DUPLICATES_PER_ROW / max(column.filled_count, 1)
    is_category = column.collision_rate > _MIN_CATEGORY_COLLISION_RATE and column.cardinality < min(
        column.filled_count / 3, _MAX_CATEGORY_COUNT
    )
    if column.column_type in (DATE, YEAR) and _is_birth_date(column):
        return Role.BIRTH_DATE
    has_identifier_header = column.header in ("tax id", "barcode", "social security")
    if column.column_type in (CODE, PHONE) and (has_identifier_header or column.header_words & _IDENTIFIER_WORDS):
        return Role.CATEGORY if is_category else Role.IDENTIFIER
    if column.header in _ROLES_BY_HEADER:
        return _ROLES_BY_HEADER[column.header]
    if column.column_type in _ROLES_BY_TYPE:
        return _ROLES_BY_TYPE[column.column_type]
    if compute_match_rate(_GENERATION, column.values) > NEARLY_ALL:
        return Role.GENERATION
    has_names = column.column_type == NAME and column.cardinality > _MAX_NAMED_CATEGORY_COUNT
    if is_category and column.header not in _NAME_HEADERS and not has_names:
        return Role.CATEGORY
    if column.column_type == CODE:
        return Role.CODE if is_rare else Role.CATEGORY
    return Role.GIVEN_NAME if column.column_type == NAME else Role.TEXT


def _is_birth_date(column: ColumnProfile) -> bool:
    if column.header == "birth date" or column.header_words & _BIRTH_WORDS:
        return True
    years = [int(match[0]) for value in column.values if (match := re.search(YEAR_PATTERN, value))]
    if column.header or not years or compute_match_rate(_TIME_OF_DAY, column.values) > SOME:
        return False
    return bool(np.subtract(*np.percentile(years, [75, 25])) >= _MIN_BIRTH_YEAR_SPREAD)


def _is_title(column: ColumnProfile, role: int) -> bool:
    """Return whether the column could hold the name of something other than a person."""
    if column.header in _NAME_HEADERS:
        return role == Role.TEXT or (column.header != "name" and role == Role.GIVEN_NAME)
    return (
        role == Role.TEXT
        and column.header is None
        and _MIN_TITLE_WORDS < count_mean_words(column.values) < _MAX_TITLE_WORDS
        and compute_match_rate(DELIMITED_LIST, column.values) < SOME
    )


def _find_other_people(columns: list[ColumnProfile], roles: IntArray, is_title: BoolArray) -> BoolArray:
    """Return the columns whose header says that they name someone other than the entity."""
    headers = np.array([column.header or "" for column in columns])
    is_person = roles == Role.GIVEN_NAME
    is_staff = np.array([bool(column.header_words & _STAFF_WORDS) for column in columns])
    is_contact = np.array(["contact" in column.header_words for column in columns]) & (headers != "given")
    is_own = is_person & np.isin(headers, ("given", "name")) & ~is_contact
    # Beside only a company's name, the contacts may be the entities.
    has_subject = is_own.any() or (is_title & (headers == "name")).any() or "tax id" in headers
    return is_person & ~is_own & ((is_staff & (is_own | is_title).any()) | (is_contact & has_subject))


def _describes_people(columns: list[ColumnProfile], roles: IntArray, is_title: BoolArray) -> bool:
    """Return whether the person columns describe the entity, rather than its author or founder."""
    people = [column for column, role in zip(columns, roles, strict=True) if role in PERSON_ROLES]
    names = [column for column in people if column.column_type <= TEXT]
    titles = [column for column, is_candidate in zip(columns, is_title, strict=True) if is_candidate]
    titles = [column for column in titles if column.cardinality > SOME * column.filled_count]
    is_reachable = np.isin(roles, (Role.ADDRESS, Role.EMAIL, Role.PHONE)).any()
    is_common = [not titles or column.filled_count > SOME * len(column.hashes) for column in people]
    if any(column.header in ("given", "family", "birth date") for column in compress(people, is_common)):
        return True
    if not names:
        return bool(people) and not titles and not any(column.header in _NAME_HEADERS for column in columns)
    title_cardinality = max((column.cardinality for column in titles), default=0)
    name_cardinality = max(column.cardinality for column in names)
    if is_reachable:
        return name_cardinality > SOME * title_cardinality or any(column.header == "name" for column in names)
    if any(column.header == "title" for column in titles):
        return False
    has_full_names = all(count_mean_words(column.values) > _MIN_TITLE_WORDS for column in names)
    is_own = any(column.header == "name" for column in names)
    return is_own or not has_full_names or title_cardinality <= _MIN_TITLE_VARIETY * name_cardinality


def _select_name_columns(columns: list[ColumnProfile], is_title: BoolArray) -> list[int]:
    """Return the best name column, then the best one for the rows that it leaves empty, and so on."""
    candidates = np.flatnonzero(is_title).tolist()
    max_cardinality = max((columns[index].cardinality for index in candidates), default=0)

    def rank_column(index: int) -> tuple[int, int]:
        column = columns[index]
        header_rank = 2 if column.header in _NAME_HEADERS else bool(column.header_words & _NAME_WORDS)
        return header_rank * (column.cardinality >= SOME * max_cardinality), column.cardinality

    selected, is_unnamed = [], np.ones(len(columns[0].hashes), bool)
    for index in sorted(candidates, key=rank_column, reverse=True):
        newly_named = is_unnamed & (columns[index].hashes != 0)
        if newly_named.mean() > _MIN_UNNAMED_SHARE and newly_named.sum() > MOST * columns[index].filled_count:
            selected.append(index)
            is_unnamed &= ~newly_named
    return selected
