import json

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from goldhub.common.json_spans import JsonSpans
from goldhub.model.entity import LeafProperty
from goldhub.model.instance_columns import extract_columns

NAMES = ["a", "é", 'q"\\', "😀", ""]
TEXTS = st.text(st.characters(codec="utf-8") | st.sampled_from('"\\[]{},:\n'), max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(NAMES) | TEXTS, inner, max_size=4),
    max_leaves=8,
)


def parse_spans(spans):
    return [text and [json.loads(text)] for text in spans.to_json().to_pylist()]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(VALUES, max_size=4), st.booleans(), st.sampled_from([None, 1]))
def test_spans_agree_with_a_json_parser(values, ascii_only, indent):
    spans = JsonSpans.from_texts(
        pa.array([json.dumps(v, ensure_ascii=ascii_only, indent=indent) for v in values], pa.string())
    )
    for name, property_spans in zip(NAMES, spans.get_properties(NAMES), strict=True):
        assert parse_spans(property_spans) == [[v[name]] if isinstance(v, dict) and name in v else None for v in values]
    rows, items = spans.flatten_arrays()
    expected = [(row, [item]) for row, v in enumerate(values) for item in (v if isinstance(v, list) else [v])]
    assert list(zip(rows.tolist(), parse_spans(items), strict=True)) == expected
    for text, value in zip(spans.to_text().to_pylist(), values, strict=True):
        assert (text if value is None or isinstance(value, str) else json.loads(text)) == value
    names = spans.get_children()[1].to_text().drop_null().to_pylist()
    assert names == [name for value in values if isinstance(value, dict) for name in value]


def test_instances_become_columns_and_numbers_keep_every_digit():
    leaves = [
        LeafProperty("n", ("n",), "decimal", False),
        LeafProperty("homes.city", ("homes", "*", "Place", "city"), "string", True),
    ]
    homes = '[{"Place": {"city": "Oslo"}}, {"Place": {}}, {"Place": {"city": ["A", null]}}]'
    contents = pa.array([f'{{"n": 0.123456789012345678901234567890, "homes": {homes}}}', '{"n": [null, 2]}', None])
    assert extract_columns(contents, leaves).to_pydict() == {
        "n": ["0.123456789012345678901234567890", "2", None],
        "homes.city": [["Oslo", "A"], None, None],
    }
    assert extract_columns(contents[:0], leaves).num_rows == 0
