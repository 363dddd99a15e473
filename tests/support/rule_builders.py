"""Builders of match rules and records for tests."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from goldhub.matching.interface import Records
from goldhub.matching.rules import RuleMatcher
from goldhub.model.match_settings import MatchSettings
from goldhub.model.project import Project

SYNONYMS = {"robert": ("robert", "bob", "rob"), "rob": ("rob", "rupert")}
DICTIONARY_WORDS = ("gary", "gerry", "robert", "rupert", "alexandra", "alexandria", "rachel", "rebecca")
LEXICONS = {
    "/thesaurus.xml": b"""<thesaurus xmlns="http://marklogic.com/xdmp/thesaurus">
      <entry><term>robert</term><synonym><term>bob</term></synonym><synonym><term>Rob</term></synonym></entry>
      <entry><term>Rob</term><qualifier>old</qualifier><synonym><term>rupert</term></synonym></entry>
    </thesaurus>""",
    "/dictionary.xml": b'<dictionary xmlns="http://marklogic.com/xdmp/spell">%s</dictionary>'
    % "".join(f"<word>{word.title()}</word>" for word in DICTIONARY_WORDS).encode(),
}


def build_rule(path, match_type="exact", **options):
    return {"entityPropertyPath": path, "matchType": match_type, "options": options}


def build_ruleset(weight, *rules):
    return {"weight": weight, "matchRules": list(rules)}


def build_thresholds(**scores):
    """Build thresholds named after their actions. A custom action calls `act` in /m.sjs."""
    action_module = {"actionModulePath": "/m.sjs", "actionModuleFunction": "act"}
    return [{"thresholdName": name, "action": name, "score": score} | action_module for name, score in scores.items()]


def build_rule_matcher(rulesets, threshold_list, project=None, documents=None, entity=None, **options):
    settings = MatchSettings.from_options({"matchRulesets": rulesets, "thresholds": threshold_list} | options)
    return RuleMatcher(settings, entity, project or Project(Path("absent")), (documents or {}).get)


def build_records(rows, columns=None):
    table = {}
    for name in columns or dict.fromkeys(name for row in rows for name in row):
        values = [row.get(name) for row in rows]
        is_list = any(isinstance(value, list) for value in values)
        table[name] = pa.array(values, pa.list_(pa.string()) if is_list else pa.string())
    return Records(pa.table(table), np.arange(len(rows)))
