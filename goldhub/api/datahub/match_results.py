"""Matches and merged documents in Data Hub's response format."""

from typing import TYPE_CHECKING, Any

from goldhub.jobs.job import to_content_object
from goldhub.model.document import Document

if TYPE_CHECKING:
    from goldhub.mastering.realtime_matching import Match
    from goldhub.matching.interface import Evidence


def format_merge(uris: list[str], merged_document: Document) -> dict[str, Any]:
    """Return the response to a merge of `uris`."""
    merged = to_content_object(merged_document) | {"previousUri": uris}
    return {"success": True, "errors": [], "mergedURIs": uris, "mergedDocument": merged}


def format_match(index: int, record_match: Match) -> dict[str, Any]:
    """Return a match in Data Hub's format. Data Hub converts it from XML, so numbers are strings."""
    result: dict[str, Any] = {"uri": record_match.uri, "index": str(index), "score": _format_number(record_match.score)}
    result |= {"threshold": record_match.label, "action": record_match.action}
    if record_match.explanation:
        result["matches"] = [
            {
                "match": {
                    "weight": _format_number(evidence.weight),
                    "rulesetName": evidence.name,
                    "contributions": _format_contributions(evidence, record_match),
                }
            }
            for evidence in record_match.explanation.evidence
            if evidence.weight
        ]
    return result


def _format_contributions(evidence: Evidence, record_match: Match) -> dict[str, str] | list[dict[str, str]]:
    """Return the algorithm, path and value of each rule in `evidence`.

    Values that the user may not read are omitted.
    """
    rules = record_match.rules.get(evidence.name, [(evidence.finding, evidence.name)])
    values = evidence.right.split("; ", len(rules) - 1) if evidence.right else []
    contributions = [
        {"algorithm": algorithm, "nodeName": path.rpartition(".")[2], "path": path}
        | ({"value": values[index]} if len(values) == len(rules) else {})
        for index, (algorithm, path) in enumerate(rules)
    ]
    return contributions[0] if len(contributions) == 1 else contributions


def _format_number(value: float) -> str:
    return f"{value:.10g}"
