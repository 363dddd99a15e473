"""XPath results, with expected values derived by hand from the reference."""

import json
import random

import pytest
from lxml import etree

from goldhub.common.errors import InputError, ProjectError
from goldhub.model.document import Document
from goldhub.model.xpath import fast_path
from goldhub.model.xpath.expression import XPathExpression, select_document_values
from goldhub.model.xpath.functions import EvaluationContext
from goldhub.model.xpath.nodes import RootNode, get_string_value
from goldhub.model.xpath.origins import SourceColumn, collect_source_columns, resolve_origin
from goldhub.model.xsd import CastError, cast_text, to_json

ORDER = {
    "No": 10248, "Zip": 12345, "Price": "19.99", "Qty": "3", "Blank": "", "Null": None, "Paid": False,
    "Rate/Night": 80, "Claim Type": "fire", "$oid": "x1", "for": "f", "log": "l",
    "When": "2024-03-05T18:04:09", "Tags": ["a", "b"], "Name": {"First": "Ann", "Last": "Lee"},
    "Orders": [{"Lines": [{"Qty": 5}, {"Qty": 20}]}, {"Lines": {"Qty": 10}}],
}  # fmt: skip
XML = """<c:C xmlns:c="urn:c"><!-- x --><c:Name prefix="Dr">Ann <b>B</b> Lee</c:Name>
<Item n="1">2.5</Item><Item n="2">4</Item></c:C>"""


def evaluate_xpath(expression, text=None):
    document = Document("/a", (text or json.dumps(ORDER)).encode(), "xml" if text else "json")
    return select_document_values(document, expression, {"example.org": "urn:c"})


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("Orders/Lines/Qty", ["5", "20", "10"]),
        ("normalize-space(' a\t b\xa0c\u3000 ')", ["a b\xa0c\u3000"]),
        ("Tags/normalize-space()", ["a", "b"]),
        ("Orders/Lines[1]/Qty", ["5", "10"]),
        ("(Orders/Lines)[last()]/Qty", ["10"]),
        ("//Lines/Qty[. >= 10]", ["20", "10"]),
        ("Name/First/../Last | Tags[1]", ["a", "Lee"]),
        ("Name/First/following-sibling::*/text()", ["Lee"]),
        ("Name/concat(/No, First, count(/Tags), Last)", ["10248Ann2Lee"]),
        (
            '(node("Rate/Night") * 2, *[local-name(.)="Claim Type"], node()[local-name(.)="$oid"])',
            ["160", "fire", "x1"],
        ),
        ("concat(for, *:No, Null, log, '(: no :) node(\"x\")')", ['f10248l(: no :) node("x")']),
        ("concat(*:log, (: why(not) :) '')", ["l"]),
        ("(substring(Zip, 1, Qty), upper-case(Paid), Price * Qty, Blank + 1)", ["123", "FALSE", "59.97"]),
        (
            "(No = '10248', Qty eq 3, Qty > 20, sum(//Lines/Qty), ceiling(Price))",
            ["true", "true", "false", "35", "20"],
        ),
        ("if (Paid or Null) then 'y' else if (Name) then('n') else()", ["n"]),
        ("(Qty, Price)[. castable as xs:integer]", ["3"]),
        ("for $t in Tags return fn:upper-case($t)", ["A", "B"]),
        ("format-dateTime(When, '[D01].[M01].[Y0001] [H01]:[m01]')", ["05.03.2024 18:04"]),
        (
            "(format-number(No, '#,##0.00'), 1.5e20, xs:date('2024-01-31'))",
            ["10,248.00", "15" + "0" * 19, "2024-01-31"],
        ),
        ("year-from-date(parseDate('03/05/2024', 'MM/DD/YYYY'))", ["2024"]),
        ("parseDate('03/05/2024', 'MM/DD/YYYY') lt xs:date('2025-01-01')", ["true"]),
        ("days-from-duration(xs:date('2024-03-07') - parseDate('20240305', 'YYYYMMDD'))", ["2"]),
        ("format-date(When, '[FNn] [D] [MNn]')", ["Tuesday 5 March"]),
        ("(format-time(When, '[H01]'), format-dateTime('2024-03-05Z', '[Y] [H01]'))", ["18", "2024 00"]),
        ("(When < When, Qty < Price, min(Tags), max((Qty, Price, Blank)))", ["false", "true", "a", "19.99"]),
        ("(tokenize('a,b', '(,)'), replace('a.b', '\\.', '\\$'))", ["a", "b", "a$b"]),
        ("""memoryLookup(Tags, '{"A": 1, "c": 2}')""", ["1"]),
        (
            "generate-id(Name) = generate-id(Name/First/..) and sem:uuid-string() != sem:uuid-string()",
            ["true"],
        ),
    ],
)
def test_json(expression, expected):
    assert evaluate_xpath(expression) == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("example.org:C/example.org:Name", ["Ann B Lee"]),
        ("(C, */Name)", []),
        ("/node()/*:Name/(@prefix, text()[1])", ["Dr", "Ann "]),
        ("(sum(//Item), //Item[@n = 2] * 2, name(*), */comment())", ["6.5", "8", "c:C", " x "]),
    ],
)
def test_xml(expression, expected):
    assert evaluate_xpath(expression, XML) == expected


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("parseDate('01/06/2014', 'MM/DD/YYYY')", "2014-01-06Z"),
        ("parseDate('6.1.2014', 'DD.MM.YYYY')", "2014-01-06Z"),
        ("parseDate('20140106', 'YYYYMMDD')", "2014-01-06Z"),
        ("parseDate('JAN 6, 2014', 'Mon DD, YYYY')", "2014-01-06Z"),
        ("parseDate('06-jan-2014', 'DD-Mon-YYYY')", "2014-01-06Z"),
        ("parseDate('2014-11-06T10:00:00', 'YYYY-MM-DDThh:mm:ss')", "2014-11-06Z"),
        ("parseDate('Thu, 6 November 99', 'EEE, d MMMM yy')", "1999-11-06Z"),
        ("parseDate('2014', 'DD Mon YYYY')", None),
        ("parseDate(' ', 'MM/DD/YYYY')", None),
        ("parseDateTime('20140106T180509', 'YYYYMMDDThhmmss')", "2014-01-06T18:05:09Z"),
        ("parseDateTime('06/01/2014-18:05:09', 'DD/MM/YYYY-hh:mm:ss')", "2014-01-06T18:05:09Z"),
        (
            "parseDateTime('1996.07.10 AD at 15:08:56', \"yyyy.MM.dd G 'at' HH:mm:ss\")",
            "1996-07-10T15:08:56Z",
        ),
        ("parseDateTime('1/6/2014 12:05 AM -0530', 'M/d/yyyy h:mm a Z')", "2014-01-06T00:05:00-05:30"),
    ],
)
def test_dates(call, expected):
    assert evaluate_xpath(call) == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("uper-case(a)", ProjectError, "^Unable to find function: 'uper-case'. Did you mean \"upper-case\""),
        ("upper-case(a, b)", ProjectError, "^Unable to find function: 'upper-case'"),
        ("parseDate(a)", ProjectError, "^Unable to find function: 'parseDate'"),
        ("unparsed-text('a.txt')", ProjectError, "^Unable to find function"),
        ("doc#1('a.xml')", InputError, "unknown function"),
        ("concat(a,", ProjectError, r"^Invalid XPath expression: 'concat\(a,'. Cause:"),
        ("p:a", ProjectError, "^Invalid XPath expression"),
        ("(" * 2000 + "a" + ")" * 2000, ProjectError, "nested too deep"),
        ("parseDate('31/02/2014', 'DD/MM/YYYY')", InputError, "^The pattern 'DD/MM/YYYY' cannot be applied"),
        ("upper-case(Tags)", InputError, "one value was given 2"),
        ("Name/First * 2", InputError, "The expression 'Name/First"),
        ("memoryLookup(No, '{')", InputError, "not a JSON object"),
        ("hubURI('')", InputError, "needs an entity type"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors(expression, error, message):
    with pytest.raises(error, match=message):
        evaluate_xpath(expression)


@pytest.mark.parametrize(
    ("datatype", "good", "bad"),
    [
        ("integer", {" 007 ": "7", "9" * 30: "9" * 30, " ": "null"}, ["7.5", "1_0", "٣", "1e3", "9" * 5000]),
        ("unsignedInt", {"0": "0"}, ["-1", "4294967296"]),
        (
            "decimal",
            {
                "+1.50": "1.5",
                ".5": "0.5",
                "0.12345678901234567890123456789012": "0.12345678901234567890123456789012",
            },
            ["1e3", "1,5"],
        ),
        ("double", {"1e3": "1000", "NaN": '"NaN"'}, ["nan", "1e999"]),
        ("boolean", {"1": "true", "false": "false"}, ["True", "yes"]),
        ("date", {"2024-02-29": '"2024-02-29"', "1850-01-01Z": '"1850-01-01Z"'}, ["2023-02-29", "1/2/2024"]),
        ("dateTime", {"2024-01-01T10:00:00+14:00": '"2024-01-01T10:00:00+14:00"'}, ["2024-01-01"]),
        ("gYear", {"2024": '"2024"'}, ["24"]),
        ("string", {" a ": '" a "', "": "null"}, []),
    ],
)
def test_casts(datatype, good, bad):
    assert {text: to_json(cast_text(text, datatype)).decode() for text in good} == good
    for text in bad:
        with pytest.raises(CastError):
            cast_text(text, datatype)


@pytest.mark.parametrize(
    ("expression", "names"),
    [
        ("concat(b, ' ', /x/p:y, .)", ["a.b", "x.y", "a"]),
        ("b[kind = 'home']/c/text()", ["a.b.c", "a.b.kind"]),
        ("(//*:b/@id, ../z, (m|n)/k)", ["b.@id", "z", "a.m.k", "a.n.k"]),
        ("if ($URI) then current-date() else 1", []),
    ],
)
def test_the_columns_that_an_expression_reads(expression, names):
    origin = resolve_origin(XPathExpression(expression, {"p": "urn:p"}).term, SourceColumn(("a",)))
    assert [column.name for column in collect_source_columns(origin)] == names
    for column in collect_source_columns(origin):
        XPathExpression(column.xpath)


NESTED_XML = '<r><a n="1"><b>1</b><a n="2"><b>2</b><c/></a><b>3</b></a>t<a><b>4</b><b>x</b></a><c>5</c></r>'
STEPS = [
    "a",
    "b",
    "*",
    ".",
    "..",
    "a[1]",
    "b[last()]",
    "*[b]",
    "*[@n = '2']",
    "b[. != '1'][1]",
    "text()",
    "@n",
]
STEPS += ["node()[2]", "ancestor::*[1]", "following-sibling::*[1]", "descendant::b", "*[count(*) > 1]"]


def test_paths_select_what_libxml2_selects():
    rng, tree = random.Random(1), etree.fromstring(NESTED_XML)
    for _ in range(400):
        parts = rng.choices(STEPS, k=rng.randint(1, 3))
        path = "/r" + "".join(rng.choice(["/", "//"]) + step for step in parts)
        if not tree.xpath(f"count(({path})[not(..)])"):  # lxml has no object for the document node
            expected = [item if isinstance(item, str) else item.xpath("string()") for item in tree.xpath(path)]
            assert evaluate_xpath(path, NESTED_XML) == expected, path


def test_variables_and_types():
    assert evaluate_xpath("some $b in //b satisfies $b = '4'", NESTED_XML) == ["true"]
    assert evaluate_xpath("for $a in r/a, $b in $a/b[1] return concat($a/@n, $b cast as xs:integer)", NESTED_XML) == [
        "11",
        "4",
    ]
    assert evaluate_xpath("(r/c instance of element(), r/a[1] << r/c, root(r/c)/r/c)", NESTED_XML) == [
        "true",
        "true",
        "5",
    ]


OPERANDS = ["No", "Price", "Qty", "Blank", "Null", "Paid", "Tags", "Name", "Absent", "//Qty", "$URI", "()"]
OPERANDS += ["'a'", "''", "2", "0", ".", "position()", "last()"]
EXPRESSION_TEMPLATES = [
    *("concat({}, {}, {})", "string({})", "fn:upper-case({})", "lower-case({})", "string-length({})"),
    *("contains({}, {})", "starts-with({}, {})", "ends-with({}, {})", "string-join({}, '-')", "count({})"),
    *("exists({})", "empty({})", "not({})", "({} and {})", "({} or {})", "(if ({}) then {} else {})"),
    *("(Tags | {})", "({}, {})", "(for $x in {} return ($x, {}))", "Tags[{}]", "substring({}, 2, count({}))"),
    *("(count({}) - 1 < string-length({}))", "(count({}) * 2 ge 2)", "(upper-case({}) != 'A')"),
]


def test_the_fast_path_agrees_with_elementpath(monkeypatch):
    rng = random.Random(1)

    def generate_expression(depth):
        return (
            rng.choice(EXPRESSION_TEMPLATES).format(*(generate_expression(depth - 1) for _ in "abc"))
            if depth
            else rng.choice(OPERANDS)
        )

    def evaluate_or_error(text):
        try:
            return [
                get_string_value(item)
                for item in XPathExpression(text).select(EvaluationContext(RootNode(ORDER), "/a"))
            ]
        except InputError:
            return "an error"

    texts = [generate_expression(rng.randint(1, 2)) for _ in range(800)]
    fast_path_results = {text: evaluate_or_error(text) for text in texts}
    monkeypatch.setattr(fast_path, "_compile_operator", lambda token, compile: None)
    monkeypatch.setattr(fast_path, "_compile_function", lambda token, compile: None)
    assert fast_path_results == {text: evaluate_or_error(text) for text in texts}
    assert sum(result != "an error" for result in fast_path_results.values()) > 400


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        *[("2.5", "345"), ("1.5, 2.5", "234"), ("0, 3", "12"), ("5, -3", ""), ("-3, 5", "1"), ("9", "")],
        *[("xs:double('NaN'), 3", ""), ("-42, xs:double('INF')", "12345"), ("xs:double('-INF')", "12345")],
    ],
)
def test_substring_rounds_halves_up(limits, expected):
    assert evaluate_xpath(f"substring(Zip, {limits})") == [expected]
