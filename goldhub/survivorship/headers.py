"""Build the headers and triples of a merged document, at read time."""

import io
import zipfile
from collections.abc import Sequence
from typing import Any

import orjson
import pyarrow as pa

from goldhub.common import exact_json
from goldhub.model.entity import Entity
from goldhub.model.merge_settings import MergeSettings, MergeStrategy
from goldhub.model.project import Project
from goldhub.model.rule_target import KeyPath, to_key_path
from goldhub.model.xsd import serialize_decimal, to_json
from goldhub.survivorship.golden_records import prepare_members
from goldhub.survivorship.json_columns import TEXT, encode_json
from goldhub.survivorship.object_merger import MergePlan, ObjectMerger
from goldhub.survivorship.value_origins import ValueOrigin


def merge_headers(
    members: pa.Table,
    headers: Sequence[dict[str, Any]],
    entity: Entity | None,
    settings: MergeSettings,
    project: Project,
) -> dict[str, Any]:
    """Merge `headers` by the same rules as properties. It has one item per row of `members`, which are one entity."""
    # Keep all sources: a default strategy with one value would report only one.
    rules: dict[KeyPath, MergeStrategy] = {("sources",): MergeStrategy(), **settings.get_header_strategies(headers)}
    ordered, _ = prepare_members(members, entity, settings)
    headers_by_uri = dict(zip(members["uri"].to_pylist(), headers, strict=True))
    texts = pa.array([to_json(headers_by_uri[uri]).decode() for uri in ordered.uri.to_pylist()], TEXT)
    merged = ObjectMerger(ordered, MergePlan(rules, settings.default, None, project)).merge(texts)
    return exact_json.loads(merged[0].as_py().encode())


def build_audit_headers(
    uri: str,
    time: str,
    members: pa.Table,
    origins: Sequence[ValueOrigin],
    entity: Entity | None,
    settings: MergeSettings,
) -> dict[str, Any]:
    """Return the headers that Data Hub adds to a merge: its URI, its options and each member's contributions."""
    instance_path = "/envelope/instance/" + (f"{entity.title}/" if entity else "")
    contributions: dict[str, dict[str, None]] = {}
    for origin in origins:
        for member_uri in origin.uris:
            contributions.setdefault(member_uri, {})[instance_path + "/".join(to_key_path(entity, origin.path))] = None
    merges = [
        {
            "document-uri": member["uri"],
            "last-merge": time,
            "name": member["source"],
            "contributions": list(contributions.get(member["uri"], ())),
        }
        for member in members.select(["uri", "source"]).sort_by("uri").to_pylist()
    ]
    return {"id": uri, "merge-options": {"lang": "zxx", "value": _compress_options(settings)}, "merges": merges}


def merge_triples(triples: Sequence[Sequence[Any]]) -> list[Any]:
    """Return the members' distinct `triples`, in an order independent of the input order."""
    distinct = {
        orjson.dumps(item, serialize_decimal, orjson.OPT_SORT_KEYS): item
        for member_triples in triples
        for item in member_triples
    }
    return [distinct[text] for text in sorted(distinct)]


def _compress_options(settings: MergeSettings) -> str:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        # A bare ZipInfo has a fixed date, so every read gives the same document.
        archive.writestr(zipfile.ZipInfo("options.json"), encode_json(settings.options), zipfile.ZIP_DEFLATED)
    return buffer.getvalue().hex().upper()
