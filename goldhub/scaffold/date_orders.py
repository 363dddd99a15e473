"""Date order checks. One mapping reads all files of a source, so they must use the same order."""

from goldhub.common.errors import AmbiguousInputError
from goldhub.profiling.column_profile import ColumnProfile
from goldhub.profiling.input_profiling import InputProfile
from goldhub.profiling.schema_matching import ColumnMapping
from goldhub.scaffold.mapping_expressions import find_direct_mappings
from goldhub.scaffold.source_registry import KnownSource


def find_new_date_mappings(
    source: KnownSource, profile: InputProfile, orders: dict[str, str]
) -> dict[str, ColumnMapping]:
    """Return mappings for the properties whose column changed from ISO dates to another format, as after a save in a
    spreadsheet.

    `orders` maps each column to its date order in the source, and is updated from the mapping step.
    """
    mappings = {}
    for column, (name, order) in find_direct_mappings(source, profile.paths).items():
        if column not in profile.columns:
            continue
        candidate_orders = ColumnProfile.from_sample(column, profile.sample[column]).infer_date_orders()
        if order not in ("", "YMD"):
            check_date_order(orders, column, [order], profile)
            check_date_order(orders, column, candidate_orders, profile)
        # If a converted column no longer uses isoDate, the user has edited the mapping.
        elif (
            len(candidate_orders) == 1 and candidate_orders != [order] and (order or column not in source.date_columns)
        ):
            mappings[name] = ColumnMapping((column,), "isoDate", candidate_orders[0])
    return mappings


def check_date_order(orders: dict[str, str], column: str, candidate_orders: list[str], profile: InputProfile) -> None:
    if candidate_orders in ([], ["YMD"]) or orders.setdefault(column, candidate_orders[0]) in candidate_orders:
        return
    raise AmbiguousInputError(
        f'The dates in "{column}" of {profile.data_source.label} are {" or ".join(candidate_orders)}, '
        f"but this source has "
        f"{orders[column]} dates. Save them so, or as YYYY-MM-DD, or give the file its own `source=`."
    )
