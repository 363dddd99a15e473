"""Input limits, as documented in docs/files.md."""

from goldhub.common.errors import InputError

MIB = 1 << 20
MAX_DOCUMENT_BYTES = 64 * MIB  # one row, one JSON or XML record, or one file loaded as a document
MAX_NESTING_DEPTH = 100
MAX_COLUMNS = 5_000
MAX_ID_BYTES = 1_000  # for an id or a source name
# A compressed file may expand to EXPANSION_FLOOR_BYTES or MAX_EXPANSION_RATIO times its size, whichever is larger.
EXPANSION_FLOOR_BYTES = 256 * MIB
MAX_EXPANSION_RATIO = 200

TOO_LARGE_MESSAGE = f"it is larger than {MAX_DOCUMENT_BYTES // MIB} MiB, the limit for one record"
TOO_DEEP_MESSAGE = f"it is nested deeper than the limit of {MAX_NESTING_DEPTH} levels"


def check_expansion(name: str, compressed_size: int, uncompressed_size: int) -> None:
    if uncompressed_size > max(EXPANSION_FLOOR_BYTES, compressed_size * MAX_EXPANSION_RATIO):
        raise InputError(
            f"{name} expands to more than {MAX_EXPANSION_RATIO} times its size, which is the limit. "
            "If you trust it, unpack it first."
        )


def check_column_count(name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise InputError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit.")
