"""The columnar path equals the per-document path on every document that it does not mark for fallback."""

import json
import random

import pyarrow as pa
import pytest
from support.project_builders import build_entity_model, compile_first_mapping, write_mapping

from goldhub.common.exact_json import decode_with_decimals
from goldhub.model.xpath.functions import DictionaryCache, EvaluationContext
from goldhub.model.xpath.nodes import RootNode
from goldhub.tasks.map.column_mapper import ColumnMapper
from goldhub.tasks.map.document_mapper import map_document

TEXTS = [
    *(
        "",
        " ",
        "a",
        "A b",
        "  x   y ",
        "a-b-c",
        "b",
        "Straße",
        "İI",
        "ΟΔΟΣ",
        "名前 x",
        "a\u00a0b",
        "😀z",
        'q"\\',
    ),
    *(
        "a\nb\n",
        "\t7",
        "\x01",
        "[1]",
        "{}",
        "null",
        "true",
        "0",
        "1",
        "007",
        "+7",
        "-0",
        "7.50",
        "-0.0",
        ".5",
    ),
    *(
        "12.00",
        "1e3",
        "NaN",
        "300",
        "-5",
        "9" * 30,
        "٣",
        "2024-02-29",
        "2023-02-29",
        "2024-04-31",
        "2024-12-31Z",
    ),
    *("01/02/2024", "31/01/2024", "1/2/2024", "20240131", "5 Mar 2024", "2024/01/31 23:59:59", "10:00:00"),
    *("2024-01-31T10:00:00", "2024/01/31 24:00:00", "Dr Ann de Wit", "Wit, Ann"),
]
NUMBERS = ["0", "7", "-12", "1.5", "2.0", "1.10", "-0.0", "1e3", "1e-9", "0.30000000000000004", "9" * 25]
NUMBERS += ["0.12345678901234567890123", "12345678901234567.89", "true", "false", "null"]

EXPRESSIONS = [
    *("a", "/a", "./a", "o/a", "o/o/a", "a[1]", "a[2]", "o[2]/a[1]", "*:a", 'node("x/y ~\'z")', "a/text()"),
    *("'fixed'", "12.50", "$URI", "(a, b)", "(a, o/b)[1]", "(a, b)[. != ''][1]", "a[. = 'a']"),
    *("concat(a, ' ', b, 1)", "string(a)", "upper-case(a)", "lower-case(a)", "normalize-space(a)"),
    *("substring(a, 2)", "substring(a, 1, 3)", "substring(a, 0, 2)", "substring-before(a, '-')"),
    *(
        "substring-after(a, ' ')",
        "substring-after(a, '')",
        "translate(a, 'aba-', 'xy')",
        "string-join(a, '|')",
    ),
    *("string-join((a, o/b), ' ')", r"replace(a, '[^\d]', '')", r"replace(a, '^(\w)(.*)$', '$2$1')"),
    *(r"replace(a, '\s+', '\$')", "replace(a, 'A', '$0$0', 'i')", r"replace(a, '(.)\1', '$1$7')"),
    *("parseDate(a, 'MM/DD/YYYY')", "parseDate(a, 'YYYYMMDD')", "parseDate(a, 'DD Mon YYYY')"),
    *(
        "parseDate(a, 'YYYY-MM-DD')",
        "parseDateTime(a, 'YYYY/MM/DD hh:mm:ss')",
        "documentLookup(a, '/d.json')",
    ),
    *("""memoryLookup(a, '{"A": 1.50, "true": "yes", "b": [1, 2]}')""", "isoDate(a, 'DMY')", "givenNames(a)"),
    *(
        "familyName(a)",
        "joinWords(a, o/b)",
        "if (a) then b else 'no'",
        "if (a = '7' or b eq 'a') then a else ()",
    ),
    "if (contains(a, '/') and not(starts-with(a, '3'))) then parseDate(a, 'MM/DD/YYYY') else o/a",
    "if (matches(a, '^[0-9]+$') or empty(b) or ends-with(a, 'b')) then 1 else upper-case(normalize-space(b))",
    "if (normalize-space(a)) then 'set' else 'blank'",
]
DATATYPES = ["integer", "byte", "positiveInteger", "decimal", "double", "boolean", "date", "dateTime", "time"]


def generate_json(rng, depth=0):
    def generate_value():
        sample = rng.random()
        if sample < 0.08:
            return "[" + ",".join(generate_value() for _ in range(rng.randrange(3))) + "]"
        return rng.choice(NUMBERS) if sample < 0.25 else json.dumps(rng.choice(TEXTS), ensure_ascii=sample < 0.5)

    members = [f"{json.dumps(key)}:{generate_value()}" for key in ("a", "b", "x/y ~'z") if rng.random() < 0.9]
    if depth < 2 and rng.random() < 0.8:
        objects = [generate_json(rng, depth + 1) for _ in range(rng.randrange(3))]
        members.append('"o":' + (objects[0] if len(objects) == 1 else f"[{','.join(objects)}]"))
    return "{" + ",".join(members) + "}"


DOCUMENTS = [generate_json(random.Random(seed)) for seed in range(300)] + ["[]", "5", '{"a":{"b":1}}']
FLAT_DOCUMENTS = [json.dumps({"a": text, "b": "b"}) for text in TEXTS]


def assert_paths_agree(root, documents):
    """Assert that both paths agree, and return the number of `documents` that the columnar path mapped without
    fallback.
    """
    mapping = compile_first_mapping(root)
    dictionaries = DictionaryCache(lambda uri: b'{"a": "Alpha", "7": 8}')
    uris = [f"/{n}{['.json', '.xml', ''][n % 3]}" for n in range(len(documents))]
    output_uris, contents, fallback_mask = ColumnMapper(mapping, dictionaries).map_documents(
        pa.array(documents), pa.array(uris)
    )
    for text, uri, output_uri, content, needs_fallback in zip(
        documents, uris, output_uris, contents, fallback_mask, strict=True
    ):
        if not needs_fallback:
            (expected,) = map_document(
                mapping, EvaluationContext(RootNode(decode_with_decimals(text)), uri, {}, dictionaries)
            )
            assert (output_uri.as_py(), content.as_py()) == (expected.uri, expected.content), text
    return (~fallback_mask).sum()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_agree(tmp_path, expression):
    model = build_entity_model("T", {"one": "string", "many": ["string"]})
    write_mapping(tmp_path, model, {"one": expression, "many": expression})
    assert assert_paths_agree(tmp_path, DOCUMENTS) > 20
    columnar_count = assert_paths_agree(tmp_path, FLAT_DOCUMENTS)
    assert columnar_count >= len(FLAT_DOCUMENTS) - 1 or "parseDate" in expression


@pytest.mark.parametrize("datatype", DATATYPES)
def test_casts_agree(tmp_path, datatype):
    write_mapping(tmp_path, build_entity_model("T", {"one": datatype, "many": [datatype]}), {"one": "a", "many": "a"})
    assert assert_paths_agree(tmp_path, DOCUMENTS + FLAT_DOCUMENTS) > 40


def test_structures_agree(tmp_path):
    inner = {"text": "string", "top": ["string"], "uri": "string", "below": ["Inner"]}
    model = build_entity_model(
        "T", {"all": ["Inner"], "first": "Inner", "same": "Inner", "none": "Inner"}, {"Inner": inner}
    )
    leaf = {"text": "upper-case(a[1])", "top": "/o/b", "uri": "if (b) then $URI else /a[1]"}
    rules = {
        "all": ("o", leaf | {"below": ("o[a != 'a']", {"text": "b"})}),
        "first": ("o[1]", {"text": "a", "below": ("/o", {"text": "/b"})}),
        "same": (".", {"text": "b"}),
        "none": ("o", {}),
    }
    write_mapping(tmp_path, model, rules, uriExpression="concat('/t/', b[1])")
    assert assert_paths_agree(tmp_path, DOCUMENTS) > 100


def test_a_missing_required_property_is_left_to_the_per_document_path(tmp_path):
    write_mapping(
        tmp_path, build_entity_model("T", {"p": "string"}, required=["p"]), {"p": "a"}, validateEntity="reject"
    )
    assert assert_paths_agree(tmp_path, ['{"a": "x"}', '{"a": ""}', "{}"]) == 1
