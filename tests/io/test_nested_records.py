"""Columnar flattening of JSON records matches a recursive reference implementation."""

import json
import random

import pytest

from goldhub import Hub
from goldhub.common.errors import InputError
from goldhub.io import json_reader, nested_records
from goldhub.io.data_sources import create_data_source
from goldhub.io.parsed_input_cache import ParsedInputCache
from goldhub.io.row_batches import ReadOptions, to_list_column

SCALARS = ["a", "", 'q"],{', "é\n😀", 7, 1.5, True, None]


def generate_json_value(rng, depth=0):
    type_draw = rng.random() if depth else 0
    if type_draw < 0.3 and depth < 4:
        return {rng.choice(["a", "b", "ü", 'k"']): generate_json_value(rng, depth + 1) for _ in range(rng.randrange(4))}
    if type_draw < 0.5 and depth < 4:
        return [generate_json_value(rng, depth + 1) for _ in range(rng.randrange(3))]
    return rng.choice(SCALARS)


def flatten_recursively(value, path=()):
    if isinstance(value, dict):
        return [leaf for key, member in value.items() for leaf in flatten_recursively(member, (*path, key))]
    if isinstance(value, list):
        return [leaf for item in value for leaf in flatten_recursively(item, path)]
    return [] if value is None else [(path, value if isinstance(value, str) else json.dumps(value))]


def read_records(path):
    parsed_records, failed = [], []
    for batch in create_data_source(path, ReadOptions()).read_batches():
        columns = {keys: to_list_column(batch.table[name]).to_pylist() for name, keys in batch.paths.items()}
        for row_index, (line, text) in enumerate(zip(batch.lines.to_pylist(), batch.nested.to_pylist(), strict=True)):
            parsed_records.append(
                (line, text, {keys: column[row_index] for keys, column in columns.items() if column[row_index]})
            )
        failed += [(row.line, row.cause) for row in batch.failed]
    return parsed_records, failed


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_leaves_lines_and_texts(tmp_path, monkeypatch, name, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(json_reader, "_BUFFER_CHARACTERS", rng.randrange(100, 900))
    monkeypatch.setattr(nested_records, "_MAX_BATCH_CELLS", rng.randrange(500, 9000))
    texts, expected = [json.dumps(generate_json_value(rng), ensure_ascii=seed % 2) for _ in range(200)], []
    for line, text in enumerate(texts, 1):
        leaves = {}
        for path, value in flatten_recursively(json.loads(text)):
            leaves.setdefault(path, []).append(value)
        expected += [(line, text, leaves)] if leaves else []
    content = "\n".join(texts) if name == "a.jsonl" else "[" + ",\n".join(texts) + "]"
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert read_records(tmp_path / name) == (expected, [])


def test_invalid_lines_fail_individually_and_the_last_duplicate_key_wins(tmp_path):
    deeply_nested = '{"a":' * 101 + "1" + "}" * 101
    lines = ['{"a":1,"a":2}', "3", '{"a":NaN,"b":"x\\u0000"}', "", '{"a":', deeply_nested, '{"a":1,}']
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    parsed_records, failed = read_records(tmp_path / "a.jsonl")
    assert [(line, leaves) for line, _, leaves in parsed_records] == [(1, {("a",): ["2"]}), (3, {("b",): ["x"]})]
    assert [line for line, _ in failed] == [2, 5, 6, 7]
    assert "object" in failed[0][1] and "nested deeper" in failed[2][1]


PHONES = [{"n": "1"}, {"n": "2"}]
LONG_TEXT = "x" * 2000
MANY_RECORDS = [{"id": n, "phones": PHONES} for n in range(40)]


@pytest.mark.parametrize(
    ("values", "records"),
    [
        (MANY_RECORDS, None),
        ([{"id": 1, "photo": LONG_TEXT, "phones": PHONES}], None),
        ([{"id": 1, "photo": {"bytes": LONG_TEXT}, "name": "Ann"}], None),
        ([{"links": [{"next": "2"}], "people": MANY_RECORDS}], MANY_RECORDS),
        ([{"links": [{"next": "2"}], "page": {"people": MANY_RECORDS}}], MANY_RECORDS),
        ([{"note": LONG_TEXT, "data": PHONES}], PHONES),
    ],
)
def test_a_record_larger_than_the_buffer_is_not_treated_as_a_wrapper(tmp_path, monkeypatch, values, records):
    monkeypatch.setattr(json_reader, "_BUFFER_CHARACTERS", 300)
    (tmp_path / "a.json").write_text("\n".join(json.dumps(value, indent=1) for value in values))
    parsed_records, failed = read_records(tmp_path / "a.json")
    assert ([json.loads(text) for _, text, _ in parsed_records], failed) == (records or values, [])


def test_an_empty_result_set_has_no_records(tmp_path):
    (tmp_path / "a.json").write_text('{"data": [], "count": 0}')
    assert read_records(tmp_path / "a.json") == ([], [])


def test_a_key_must_be_a_string(tmp_path):
    (tmp_path / "a.json").write_text('{"a": 1, [1]: 2}')
    with pytest.raises(InputError, match="not valid JSON"):
        read_records(tmp_path / "a.json")


def test_csv_rows_are_not_cached(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("a,b\nx,y\n")
    data_source, cache = create_data_source(path, ReadOptions()), ParsedInputCache()
    assert list(cache.read_and_cache(data_source))
    assert cache.pop_batches(data_source.input_files, data_source.options) is None


@pytest.mark.parametrize("event", [None, "edit", "close"])
def test_cached_rows_are_reused_until_the_file_changes_or_the_hub_closes(tmp_path, event):
    path = tmp_path / "a.jsonl"
    path.write_text('{"a":"old"}')
    data_source, hub = create_data_source(path, ReadOptions()), Hub(tmp_path)
    with hub.session.binding.open_input_cache() as cache:
        [first] = cache.read_and_cache(data_source)
        if event == "edit":
            path.write_text('{"a":"newer"}')
        elif event == "close":
            hub.close()
        batches = cache.pop_batches(data_source.input_files, data_source.options)
        assert batches is None if event else next(batches).table is first.table
