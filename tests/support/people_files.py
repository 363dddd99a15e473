"""A small CSV file of people, mastered as the source `crm` with or without its id column."""

import csv

COLUMNS = ("id", "first_name", "surname", "dob", "city", "postcode", "email", "updated_at")
_ROWS = """
1,Ann,Lee,1980-03-04,Leeds,LS1 4AB,ann.lee@example.org,2027-01-01
2,Ann,Lee,1980-03-04,Leeds,LS1 4AB,ann.lee@example.org,2026-01-01
3,Robert,Miller,1975-11-23,York,YO1 7HH,rmiller@example.org,2027-01-01
4,Bob,Miller,1975-11-23,York,YO1 7HH,rmiller@example.org,2027-01-01
5,Ines,Okafor,1991-02-11,Bath,BA1 1LT,ines@example.org,2027-01-01
6,Tom,Hardy,1966-07-19,Derby,DE1 2QQ,thardy@example.org,2027-01-01
7,Maria,Gomez,2001-12-01,Hull,HU1 3RA,mgomez@example.org,2027-01-01
8,Maria,Gomez,2001-12-01,Hull,HU1 3RA,mgomez@example.org,2027-01-01
9,Peter,Novak,1958-05-30,Exeter,EX4 4QJ,pnovak@example.org,2027-01-01
"""


def build_people():
    """Return the rows by id, as dictionaries that a test may edit."""
    return {int(row["id"]): row for row in csv.DictReader(_ROWS.split("\n"), COLUMNS)}


def master_people(hub, people, *, has_ids=True, **options):
    path = hub.project.root.parent / "crm.csv"
    with path.open("w", newline="") as stream:
        writer = csv.DictWriter(stream, COLUMNS[not has_ids :], extrasaction="ignore")
        writer.writeheader()
        writer.writerows(people.values())
    result = hub.master(path, **options)
    assert result.complete, result.job
    return result


def find_entity(hub, **values):
    """Return the id of the only entity whose golden record has `values`."""
    golden = hub.golden()
    [entity_id] = golden["entity_id"][(golden[list(values)] == list(values.values())).all(axis=1)]
    return entity_id


def dump_stored_text(hub):
    """Return the text of every table that can hold record values."""
    query = """select concat(uri, content, encode(body, 'escape')) from document union all select golden from entity
        union all select value from decision union all select concat(item, message, content) from failed_item
        union all select concat(steps, request) from job"""
    with hub.store.open_snapshot() as tx:
        return str(tx.fetch_rows(query))
