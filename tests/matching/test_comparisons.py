"""Which values the auto matcher treats as equal."""

import numpy as np
import pyarrow as pa
import pytest

from goldhub.matching.auto import train_matcher
from goldhub.matching.interface import Records
from goldhub.model.auto_settings import AutoSettings


def explain_values(column_type, left, right):
    records = Records(pa.table({"name": ["Ann Lee"] * 2, "value": [left, right]}), np.arange(2))
    settings = AutoSettings(kinds={"value": column_type}, never_merge_when_different=("value",))
    return train_matcher(records, settings).explain(records, 0, 1).evidence[1].finding


@pytest.mark.parametrize(
    ("column_type", "left", "right"),
    [
        ("text", "2.5 mg", "25 mg"),
        ("code", "2.5mg", "25mg"),
        ("address", "1/12 High St", "11/2 High St"),
        ("text", "S21+", "S21"),
        ("code", "S21+", "S21"),
        ("phone", "212-555-0100", "312-555-0100"),
        ("text", "\u4e00\u4e01", "\u8e00\u4e01"),
        ("number", "0,125", "125"),
    ],
)
def test_different_values_never_merge(column_type, left, right):
    assert explain_values(column_type, left, right).endswith("which never merges")


@pytest.mark.parametrize(
    ("column_type", "left", "right"),
    [
        ("text", "2,5 mg", "2.5mg"),
        ("text", "1,000 sheets", "1000 Sheets"),
        ("address", "1/12 High St", "1-12 high st."),
        ("code", "DE592816174", "592816174"),
        ("code", "12.345.678-0", "12345678-0"),
        ("phone", "+49 (0)30 1234567", "030 1234567"),
        ("phone", "+1 212-555-0100", "(212) 555 0100"),
        ("number", "0,125", "0.125"),
    ],
)
def test_equivalent_values_may_merge(column_type, left, right):
    assert "never merges" not in explain_values(column_type, left, right)


@pytest.mark.parametrize(
    ("column_type", "left", "right"), [("number", "5.00", "5000.00"), ("text", "Ã¤Ã¥ Ã¢Ã£", "Ã¥Ã¢ Ã£Ã¤ Ã¤")]
)
def test_unrelated_values_are_not_similar(column_type, left, right):
    assert explain_values(column_type, left, right).startswith("different")
