"""Group people into households: the same address, and a shared surname, phone number or email address."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from goldhub.common.arrays import BoolArray, IntArray, build_lists
from goldhub.common.duckdb_engine import connect_duckdb
from goldhub.common.unicode_folding import fold_text, fold_to_alphanumeric
from goldhub.matching.clustering import find_connected_components
from goldhub.model.identifiers import hash_uris
from goldhub.model.options.merging import HouseholdOptions
from goldhub.model.standardization import extract_family_name, join_words
from goldhub.profiling.placeholders import PLACEHOLDERS

type RowValues = tuple[IntArray, pa.Array]  # any number of values per row: the row of each, and the values or null

_TEXTS = pa.list_(pa.string())
# `addresses` are stored hashes, so a change to their computation needs a migration.
FEATURES_SCHEMA = pa.schema(
    {"entity": pa.int64(), "addresses": pa.list_(pa.int64()), "surnames": _TEXTS, "contacts": _TEXTS}
)

# Beyond either limit an address is a building with many homes or an office, where surnames coincide.
_MAX_HOME_SURNAMES, _MAX_HOME_PEOPLE = 5, 16
# In a small block of flats, families make surnames repeat far more often than in an office, and chance rarely does.
_MAX_BLOCK_PEOPLE, _MAX_BLOCK_SURNAME_RATIO, _MAX_BLOCK_FAMILY_PEOPLE = 64, 2 / 3, 6
# A phone number or email address shared by more surnames belongs to a reception desk.
_MAX_CONTACT_SURNAMES = 3
_MIN_FUZZY_LENGTH = 5  # surnames of this length may differ by one typo, or in their (gendered) endings
_MAX_SURNAME_LENGTH = 40
_PHONE_SUFFIX_LENGTH = 7  # without country and area codes

_UNIT_WORDS = "flat|flt|apartment|apt|appt|appartement|unit|suite|ste|room|rm|wohnung|whg|piso|lgh"
# Words that are skipped to find the distinctive word of a street name.
_LEADING_WORDS = (
    f"{_UNIT_WORDS}|no|nr|floor|the|north|south|east|west|saint|st|street|rd|road|rue|avenue|ave|av|avda|avenida|boulevard|bd|blvd"
    "|chemin|allee|place|impasse|route|calle|plaza|paseo|rua|via|viale|corso|piazza|ul|ulica|ул|улица"
    "|de|du|des|del|della|da|do|la|le|les|el|am|an|der|im"
)
_SURNAME_PARTICLES = "van|von|de|der|den|del|della|di|da|dos|das|du|la|le|ter|ten|bin|ibn|al|el|st|jr|sr|ii|iii"

_PLACEHOLDERS = pa.array(sorted(set(map(fold_to_alphanumeric, PLACEHOLDERS))))

# The inputs `resident` (row, address, surname), `surname` (row, word) and `contact` (row, value) are unnested features.
_LINKS = f"""
with address_contact as materialized (
    select address, value, min(row) as first_row,
           count(distinct surname) > {_MAX_CONTACT_SURNAMES} or count(*) > {_MAX_HOME_PEOPLE} as is_switchboard
    from resident join contact using (row) group by address, value having count(*) > 1),
building as materialized (
    select address, count(*) <= {_MAX_HOME_PEOPLE} and count(distinct surname) <= {_MAX_HOME_SURNAMES} as is_home,
           count(*) <= {_MAX_BLOCK_PEOPLE} and count(distinct surname) <= {_MAX_BLOCK_SURNAME_RATIO} * count(*)
           and address not in (select address from address_contact where is_switchboard) as is_block
    from resident group by address),
shared_contact as materialized (
    select row, first_row, address, value, is_home from resident join contact using (row)
    join address_contact using (address, value) join building using (address) where not is_switchboard),
-- A surname is evidence among the people of one address and `value`. The limits bound the size of such a group.
named as materialized (
    select row, address, '' as value, word, is_home from resident join building using (address) join surname using (row)
    where is_home or is_block
    union all select row, address, value, word, true from shared_contact join surname using (row) where not is_home),
family as materialized (
    select address, value, word, is_home, min(row) as first_row from named group by all
    having is_home or count(*) <= {_MAX_BLOCK_FAMILY_PEOPLE})
select row, first_row from shared_contact where is_home
union all select row, first_row from named join family using (address, value, word) where row <> first_row
union all select a.first_row, b.first_row from family a join family b using (address, value)
where a.is_home and a.word < b.word and least(length(a.word), length(b.word)) >= {_MIN_FUZZY_LENGTH}
and (left(a.word, {_MIN_FUZZY_LENGTH}) = left(b.word, {_MIN_FUZZY_LENGTH})
     or abs(length(a.word) - length(b.word)) < 2 and damerau_levenshtein(a.word, b.word) = 1)
"""


def extract_features(entity_ids: IntArray, columns: pa.Table, options: HouseholdOptions) -> pa.Table:
    """Return FEATURES_SCHEMA for people. `columns` has each of `options.paths`; phones and emails are lists."""

    def get_text(*paths: str) -> pa.Array:
        """Return the values of `paths` joined by spaces, in lowercase and without accents."""
        values = [columns[path].combine_chunks() for path in paths if path]
        return _fold_texts(join_words(*values)) if values else pa.nulls(len(entity_ids), pa.string())

    addresses = _build_address_keys(get_text(*options.street), get_text(options.postcode), get_text(options.city))
    surnames = get_text(options.surname) if options.surname else extract_family_name(get_text(options.full_name))
    contacts = [
        *(_normalize_phones(columns[path].combine_chunks()) for path in options.phones),
        *(_normalize_emails(columns[path].combine_chunks()) for path in options.emails),
    ]
    address_rows, address_keys = _concatenate_values(addresses)
    parts = [
        (address_rows, pa.array(hash_uris(address_keys))),
        *map(_concatenate_values, ([_split_surnames(surnames)], contacts)),
    ]
    return pa.table([entity_ids, *(build_lists(*part, len(entity_ids)) for part in parts)], schema=FEATURES_SCHEMA)


def group_households(features: pa.Table, is_excluded: BoolArray, extra_links: IntArray) -> IntArray:
    """Return, for each row of `features`, the row with the smallest entity id in its household.

    `features` must have every resident of its addresses. Rows that are `is_excluded` are joined only by `extra_links`,
    which has a pair of rows in each row.
    """
    rows, addresses = _select_residents(*_flatten_lists(features["addresses"]), is_excluded)
    surname_rows, words = _flatten_lists(features["surnames"])
    first_words = words.take(pc.index_in(rows, pa.array(surname_rows)))
    if not len(rows):  # the usual case for a single change, which planning the query would slow
        return find_connected_components(features["entity"].to_numpy(), *extra_links.T)
    with connect_duckdb() as connection:
        connection.register("resident", pa.table({"row": rows, "address": addresses, "surname": first_words}))
        connection.register("surname", pa.table({"row": surname_rows, "word": words}))
        connection.register("contact", pa.table(list(_flatten_lists(features["contacts"])), ["row", "value"]))
        links = connection.sql(_LINKS).to_arrow_table()
    left, right = (np.append(links.column(side).to_numpy(), extra_links[:, side]) for side in (0, 1))
    return find_connected_components(features["entity"].to_numpy(), left, right)


def _flatten_lists(column: pa.ChunkedArray) -> RowValues:
    lists = column.combine_chunks()
    return lists.value_parent_indices().to_numpy().astype(np.int64), lists.flatten()


def _select_residents(rows: IntArray, addresses: pa.Array, is_excluded: BoolArray) -> tuple[IntArray, IntArray]:
    """Return the row and an address number for each resident of an address that several rows share.

    Most homes have the same residents under both of their keys. Only one such key is kept, which halves the work.
    """
    is_included = ~is_excluded[rows]
    rows, codes = rows[is_included], addresses.filter(is_included).dictionary_encode().indices.to_numpy()
    resident_counts = np.bincount(codes)
    checksums = np.zeros(len(resident_counts), np.uint64)
    np.add.at(checksums, codes, np.random.default_rng(0).bit_generator.random_raw(len(is_excluded))[rows])
    is_kept = np.zeros(len(resident_counts), bool)
    is_kept[np.unique(checksums, return_index=True)[1]] = True
    is_resident = (is_kept & (resident_counts > 1))[codes]
    return rows[is_resident], codes[is_resident].astype(np.int64)


def _build_address_keys(street: pa.Array, postcode: pa.Array, city: pa.Array) -> list[RowValues]:
    """Return a key by postcode and a key by city, so that an error in either one does not separate a household.

    Both have the house and unit numbers, and only the start of the street's name, which tolerates abbreviations.
    """
    compact_street, postcode, city = map(_compact_texts, (street, postcode, city))
    # "Flat B" becomes a number, so that it distinguishes homes as "Flat 2" does.
    street = pc.replace_substring_regex(street, rf"\b(?:{_UNIT_WORDS})\.? ?([a-z])\b", r"9999\1")
    with connect_duckdb() as connection:
        parts = connection.from_arrow(pa.table({"street": street})).select(
            rf"""array_to_string(list_sort(regexp_extract_all(street, '[1-9]\d*(?:[a-z]\b)?')), ' '),
            regexp_extract(street, '^(?:\PL*?(?:\d+\pL*|\b(?:{_LEADING_WORDS}|[a-z])\b)(?:\PL|$))*\PL*(\pL*)', 1)"""
        )
        numbers, name = (column.combine_chunks() for column in parts.to_arrow_table().columns)
    has_numbers = pc.not_equal(numbers, "").fill_null(False)
    city = pc.if_else(postcode.is_null(), city.fill_null(""), city)
    keys = []
    for label, area, prefix_length in (("postcode", postcode, 1), ("city", city, 4)):
        home = pc.binary_join_element_wise(numbers, pc.utf8_slice_codeunits(name, 0, prefix_length), "|")
        key = pc.binary_join_element_wise(label, area, pc.if_else(has_numbers, home, compact_street), "|")
        keys.append((np.arange(len(key)), key))
    return keys


def _split_surnames(surnames: pa.Array) -> RowValues:
    """Return each word of a surname, so that "Smith-Jones" is shared with both Smith and Jones."""
    surnames = pc.replace_substring_regex(surnames, "['’]", "")
    words = pc.split_pattern_regex(pc.if_else(_compact_texts(surnames).is_valid(), surnames, None), r"[^\pL\pM]+")
    rows, values = words.value_parent_indices().to_numpy(), words.flatten()
    is_particle = pc.and_(
        pc.match_substring_regex(values, f"^([a-z]|{_SURNAME_PARTICLES})$"),
        pc.greater(pc.list_value_length(words).take(rows), 1),
    )
    prefixes = pc.utf8_slice_codeunits(values, 0, _MAX_SURNAME_LENGTH)
    return rows, pc.if_else(pc.or_(is_particle, pc.equal(values, "")), None, prefixes)


def _normalize_phones(lists: pa.Array) -> RowValues:
    digits = pc.replace_substring_regex(lists.flatten(), r"\D+", "")
    is_phone = pc.and_not(
        pc.greater_equal(pc.binary_length(digits), _PHONE_SUFFIX_LENGTH), pc.is_in(digits, _PLACEHOLDERS)
    )
    suffixes = pc.utf8_slice_codeunits(digits, -_PHONE_SUFFIX_LENGTH)
    return lists.value_parent_indices().to_numpy(), pc.if_else(is_phone, suffixes, None)


def _normalize_emails(lists: pa.Array) -> RowValues:
    emails = pc.utf8_lower(pc.utf8_trim_whitespace(lists.flatten()))
    local_parts = pc.list_element(pc.split_pattern(emails, "@", max_splits=1), 0)
    is_email = pc.and_not(pc.match_substring(emails, "@"), pc.is_in(local_parts, _PLACEHOLDERS))
    return lists.value_parent_indices().to_numpy(), pc.if_else(is_email, emails, None)


def _fold_texts(texts: pa.Array) -> pa.Array:
    folded, is_non_ascii = pc.ascii_lower(texts), pc.invert(pc.string_is_ascii(texts))
    return pc.replace_with_mask(
        folded, is_non_ascii, pa.array(map(fold_text, texts.filter(is_non_ascii).to_pylist()), pa.string())
    )


def _compact_texts(texts: pa.Array) -> pa.Array:
    """Return only the letters and digits of `texts`, or null for a placeholder."""
    encoded = texts.dictionary_encode()
    compact = pc.replace_substring_regex(encoded.dictionary, r"[^\pL\pN]+", "")
    return pc.if_else(pc.is_in(compact, _PLACEHOLDERS), None, compact).take(encoded.indices)


def _concatenate_values(parts: list[RowValues]) -> RowValues:
    """Return the rows and values of all `parts`, without null values."""
    rows = np.concatenate([np.empty(0, np.int64), *(part_rows for part_rows, _ in parts)])
    values = pa.concat_arrays([pa.array([], pa.string()), *(part_values for _, part_values in parts)])
    return rows[values.is_valid().to_numpy(zero_copy_only=False)], values.drop_null()
