"""Searching entities."""

from typing import Any

import numpy as np

from goldhub.api.service import HubService
from goldhub.common import exact_json
from goldhub.documents.search import entity_index
from goldhub.documents.search.matched_values import find_matched_values
from goldhub.documents.search.pagination import ResultPage
from goldhub.documents.search.ranking import join_number_parts
from goldhub.model.identifiers import Int64Array, format_public_id
from goldhub.model.query import Query
from goldhub.model.search_parser import parse_search_text
from goldhub.store import entity_search
from goldhub.store.entity_search import EntityFilter


class EntitySearch(HubService):
    def search_entities(
        self, search_text: str = "", *, start: int = 0, limit: int = 20, **filters: Any
    ) -> ResultPage[dict[str, Any]]:
        """Return a page of golden records, best first, each with its id, type, size, sources and `matches`.

        `filters` are `type`, `source`, `min_size` and `max_size`.
        """
        query = self._prepare_query(search_text)
        with self.session.snapshot() as tx:
            if query:
                page = entity_index.find_entities(tx, query, EntityFilter(**filters), start + limit)
                total, is_exact = page.total, page.exact
                entity_numbers = np.array(page.items[start : start + limit], np.int64)
            else:
                (total, entity_numbers), is_exact = EntityFilter(**filters).get_page(tx, start, limit), True
            rows = entity_search.get_summaries(tx, entity_numbers)
            matches = find_matched_values(tx, query, rows) if query else [[] for _ in rows]
            for row, row_matches in zip(rows, matches, strict=True):
                row["id"], row["matches"] = format_public_id("e", row["id"]), row_matches
                row["golden"] = tx.access.pii.redact(row["type"], exact_json.decode(row["golden"]))
            return ResultPage(total, rows, is_exact)

    def find_entity_numbers(self, search_text: str = "", **filters: Any) -> Int64Array:
        """Return the numbers of all entities that `search_entities` would find, for an export."""
        query = self._prepare_query(search_text)
        with self.session.snapshot() as tx:
            if query:
                return np.array(entity_index.find_entities(tx, query, EntityFilter(**filters), None).items, np.int64)
            return EntityFilter(**filters).find_ids(tx)

    def _prepare_query(self, search_text: str) -> Query | None:
        """Parse `search_text` and update the index for it. Return None if it is blank."""
        if not search_text.strip():
            return None
        query = join_number_parts(parse_search_text(search_text))
        entity_index.update_index(self.session.store)
        return query
