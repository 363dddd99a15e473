"""Untidy files are read as written or refused with the cause, and each detection can be overridden."""

import json

import openpyxl
import pytest

from goldhub.common.errors import InputError, UsageError
from goldhub.io import csv_reader, limits
from goldhub.io.number_formats import format_code
from goldhub.profiling.record_loading import InputOptions, load_records


@pytest.fixture
def load_rows(tmp_path):
    def load(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        loaded = load_records([tmp_path / name], InputOptions(read_options=options))
        assert not loaded.failed
        return [list(row.values()) for row in loaded.table.to_pylist()]

    return load


def test_a_byte_order_mark_overrides_the_encoding_option(load_rows):
    assert load_rows("name\nZoë\n".encode("utf-8-sig"), encoding="cp1252") == [["Zoë"]]
    assert load_rows("name\nZoë\n".encode("utf-32"), encoding="utf-32") == [["Zoë"]]


def test_read_options_are_given_once_or_once_per_input(tmp_path):
    paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
    paths[0].write_text("name,city\nJürgen,Köln\n")
    paths[1].write_text("name~city\nJürgen~Köln\n", "cp1252")
    read_options = {"encoding": ["utf-8", "cp1252"], "separator": ["", "~"], "header_row": 1}
    table = load_records(paths, InputOptions(read_options=read_options)).table
    assert table.to_pylist() == [{"name": "Jürgen", "city": "Köln"}] * 2
    with pytest.raises(UsageError, match="`sheet=` once, or once for each of the 2"):
        load_records(paths, InputOptions(read_options={"sheet": ["a", "b", "c"]}))


@pytest.mark.parametrize(
    ("number", "number_format", "expected"),
    [
        (41, "000000", "000041"),
        (1234567, "00000", "1234567"),
        (10021234, r"00000\-0000", "01002-1234"),
        (7, '"C-"000', "C-007"),
        (2015550101, r"[<=9999999]###\-####;\(###\)\ ###\-####", "(201) 555-0101"),
        (5550101, r"[<=9999999]###\-####;\(###\)\ ###\-####", "555-0101"),
        (612345678, '0#" "##" "##" "##" "##', "06 12 34 56 78"),
        *((1234, number_format, None) for number_format in ("0", "#,##0", "0.00", "00%", '0" kg"', "# ##0", "General")),
    ],
)
def test_only_formats_of_codes_are_applied(number, number_format, expected):
    assert format_code(number, number_format) == expected


def test_spreadsheet_codes_are_read_as_displayed(load_rows, tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("people")
    sheet["C3"], sheet["D3"], sheet["C4"], sheet["D4"], sheet["C6"] = "zip", "price", 1002, 1.255, 2003
    sheet["C4"].number_format, sheet["D4"].number_format, sheet["C5"].number_format = "00000", "0.00", "00000"
    workbook.save(path := tmp_path / "source.xlsx")
    assert load_rows(path.read_bytes(), "a.xlsx") == [["01002", "1.255"], ["2003", None]]
    assert load_rows(path.read_bytes(), "a.xlsx", raw_numbers=True, header_row=3)[0] == ["1002", "1.255"]


@pytest.mark.parametrize(
    "content",
    [
        "Ann,Lee,Leeds\nBob,Ray,York\n",
        "Acme,Leeds\nBolt,York\nAcme,Leeds\nCrane,Bath\n",
        "Acme,Leeds\nBolt,York\nCrane,Leeds\n",
        "Acme;LS1 4AB\nBolt;YO1 7HH\n",
    ],
)
def test_a_file_without_a_header_is_refused_unless_the_header_row_is_given(load_rows, content):
    with pytest.raises(InputError, match=r"look like values.*`header_row=`"):
        load_rows(content)
    assert len(load_rows(content, header_row=0)) == content.count("\n")


def test_unknown_column_names_are_a_header(load_rows):
    assert load_rows("Colour,Size\nRed,Large\nBlue,Small\n") == [["Red", "Large"], ["Blue", "Small"]]


def test_the_header_row_can_be_overridden(load_rows):
    assert load_rows('a;b;"c\nx;y;z\nname,10\nAnn,20\n', header_row=3) == [["Ann", "20"]]
    with pytest.raises(InputError, match="line 2: the header row is empty"):
        load_rows("name\n\nAnn\n", header_row=2)


@pytest.mark.parametrize(
    ("last_row", "totals_row", "is_record"),
    [
        ("Total,,75008", None, True),
        ('Total,,"1,500.50"', None, False),
        ("Total,,2", None, False),
        ("Total,,1500.50", False, True),
        ("All firms,,750.25", True, False),
        ("2 rows", True, False),
    ],
)
def test_a_last_row_holds_totals_only_if_its_numbers_or_the_option_say_so(load_rows, last_row, totals_row, is_record):
    rows = load_rows(f"name,city,revenue\nShell,London,1000\nEni,Rome,500.50\n{last_row}\n", totals_row=totals_row)
    assert len(rows) == 2 + is_record


@pytest.mark.parametrize(("amount", "row_count"), [(7, 201), (1000, 200)])
def test_totals_are_recognized_in_a_file_of_many_blocks(load_rows, monkeypatch, amount, row_count):
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 300)
    assert len(load_rows("name,city,amount\n" + "Eni,Rome,5\n" * 200 + f"Total,,{amount}\n")) == row_count


@pytest.mark.parametrize("separator", ["||", "~|~", "¦¦"])
def test_a_separator_may_have_several_characters(load_rows, separator):
    content = f'name{separator}note\nA|B{separator}"x{separator}y"\n'
    assert load_rows(content, separator=separator) == [["A|B", f"x{separator}y"]]


@pytest.mark.parametrize("title", ["", "Customers\n\n"])
def test_an_unusual_separator_is_named_in_the_error(load_rows, title):
    with pytest.raises(InputError, match="separator='~'"):
        load_rows(f"{title}name~city~zip\nAnn~Leeds~1\nBob~York~2\n")


def test_a_symbol_in_values_is_not_a_separator(load_rows):
    assert load_rows("time\n10:30:00\n11:00:00\n") == [["10:30:00"], ["11:00:00"]]
    with pytest.raises(InputError, match="separator='~'"):
        load_rows("name~city\nLee, Ann~Leeds\nRay, Bob~York\n")


@pytest.mark.parametrize("value", ['Ben "Benny" Calder', '"Benny" Calder', 'Ben "Benny"', '5" disk, blue'])
def test_unescaped_quotes_in_a_quoted_value_are_kept(load_rows, value):
    assert load_rows(f'name,city\n"{value}","Leeds"\nAnn,York\n') == [[value, "Leeds"], ["Ann", "York"]]


@pytest.mark.parametrize("preceding_row_count", [0, 200])
def test_an_oversized_cell_is_reported_with_its_line(load_rows, monkeypatch, preceding_row_count):
    monkeypatch.setattr(limits, "MAX_DOCUMENT_BYTES", 2000)
    monkeypatch.setattr(csv_reader, "BLOCK_BYTES", 1000)
    with pytest.raises(InputError, match=f"line {preceding_row_count + 2}: it is larger than"):
        load_rows("name,note\n" + "Ann,note\n" * preceding_row_count + f"Bob,{'x' * 2100}\n")


def test_the_record_path_selects_the_records(load_rows):
    page = json.dumps({"items": [{"name": "log"}] * 3, "result": {"people": [{"name": "Ann"}, {"name": "Bob"}]}})
    assert load_rows(page, "a.json", record_path="result.people") == [["Ann"], ["Bob"]]
    assert len(load_rows(f"{page}\n{page}\n", "a.jsonl", record_path="result.people")) == 4
    assert len(load_rows(page, "a.json", record_path=".")) == 1
    group = "<g><p><name>Ann</name></p></g>"
    assert load_rows(f"<r><log a='1'/><log a='2'/>{group * 2}</r>", "a.xml", record_path="g.p") == [["Ann"]] * 2
    for name, content in (("a.json", page), ("a.xml", "<r/>")):
        with pytest.raises(InputError, match=r'record path "result\.persons"'):
            load_rows(content, name, record_path="result.persons")
