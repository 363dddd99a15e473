"""The golden views, as read by an external client."""

import json
from datetime import UTC, datetime

import psycopg
import pytest

from goldhub.model.entity import Entity
from goldhub.store import views


def create_view(store, title, properties, golden):
    model = {"info": {"title": title, "version": "1"}, "definitions": {title: {"properties": properties}}}
    with store.begin_transaction() as tx:
        tx.execute(
            """insert into entity (id, revision, born, type, keys, stamps, golden)
            select count(*), 1, 1, %(type)s, '{1}', '{1}', %(golden)s from entity""",
            type=title,
            golden=json.dumps(golden),
        )
        return views.create_golden_view(tx, Entity.parse(model, "A model", model["definitions"]))


NOON = datetime(2020, 3, 4, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("datatype", "given", "shown"),
    [
        ("dateTime", "2020-03-04T12:00:00", NOON),
        ("dateTime", "2020-03-04T07:00:00-05:00", NOON),
        ("dateTime", "2020-03-04T12:00:00." + "0" * 300 + "Z", None),
        ("decimal", "0." + "1" * 20_000, None),
        ("string", r"c:\u0000", r"c:\u0000"),
        ("string", "\\\0", "\\\ufffd"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_value_is_the_same_for_every_reader_and_never_an_error(store, datatype, given, shown):
    create_view(store, "Thing", {"v": {"datatype": datatype}}, {"v": given})
    with psycopg.connect(store.url, options="-c timezone=Asia/Tokyo") as reader:
        assert reader.execute("select v from golden_thing").fetchall() == [(shown,)]


def test_long_names_and_more_properties_than_a_view_has_columns(store):
    names = ["entity_id", "é" * 40 + "a", "é" * 40 + "b", *(f"p{number}" for number in range(1700))]
    assert create_view(store, "Thing", {name: {"datatype": "string"} for name in names}, {n: n for n in names})
    with store.open_snapshot() as tx:
        assert list(tx.execute("table golden_thing").fetchone()[2:]) == names[:1500]
