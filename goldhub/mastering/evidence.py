"""Explain a match, redacting the values that the user may not read."""

from dataclasses import replace

import pyarrow as pa

from goldhub.mastering.entity_type_session import EntityTypeSession
from goldhub.matching.interface import Evidence, Explanation, Records


def explain_with_redaction(
    session: EntityTypeSession, records: Records, left: int, right: int, explanation: Explanation | None = None
) -> Explanation:
    """Explain the match of rows `left` and `right`. Evidence based on PII keeps its weight, but not its values.

    `explanation` replaces the matcher's own.
    """
    assert session.matcher
    explanation, pii = explanation or session.matcher.explain(records, left, right), session.tx.access.pii
    if not pii:
        return explanation
    table = records.table.take([left, right])
    for column_index, column in enumerate(table.schema):
        # An XPath column can read any property, including PII.
        if column.name in session.rules.xpaths or pii.is_property_hidden(session.type, column.name):
            table = table.set_column(column_index, column, pa.nulls(2, column.type))
    redacted_explanation = session.matcher.explain(Records(table, records.ids[[left, right]]), 0, 1)
    non_pii_evidence = {(item.name, item.left, item.right) for item in redacted_explanation.evidence}
    evidence = [
        item
        if (item.name, item.left, item.right) in non_pii_evidence
        else Evidence(item.name, None, None, "hidden", item.weight)
        for item in explanation.evidence
    ]
    return replace(explanation, evidence=evidence)
