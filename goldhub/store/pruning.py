"""History pruning. Deletion markers, redirects and the versions that an unmerge needs are retained."""

from datetime import datetime

from goldhub.store.database import Transaction

_EXPIRED_REVISIONS = "any(array(select id from revision where at <= %(before)s))"

# A version created or retired by a merge records which entities were merged, so it is retained.
_DROP_ENTITIES = f"""
delete from entity e where retired_in = {_EXPIRED_REVISIONS} and audit is distinct from 'merge' and not exists (
    select from entity n where n.id = e.id and n.revision = e.retired_in
    and (n.audit = 'merge' or n.merged_into is not null))
"""
_CLEAR_ENTITIES = f"""
update entity set golden = null, archived = null, reference_properties = null, reference_targets = null, aliases = null
where retired_in = {_EXPIRED_REVISIONS} and golden is not null
"""
_CREATE_NEEDED_TABLE = f"""
create temporary table needed on commit drop as
with recursive held (key, stamp) as (
    select unnest(keys), unnest(stamps) from entity where golden is not null
    union select key, stamp from document where retired_in is null or not retired_in = {_EXPIRED_REVISIONS}
    union select coalesce(d.parent_key, d.key), s.parent from held h
          join document d on d.key = h.key and d.stamp + 0 = h.stamp join stamp s on s.id = h.stamp
          where s.parent is not null)
select * from held
"""
_PRUNABLE_CONDITION = (
    f"retired_in = {_EXPIRED_REVISIONS} and not exists (select from needed n where (n.key, n.stamp) = (d.key, d.stamp))"
)
_DROP_DOCUMENTS = f"""
delete from document d where {_PRUNABLE_CONDITION} and exists (
    select from document n where n.key = d.key and n.database = d.database and n.stamp + 0 > d.stamp)
"""
_CLEAR_DOCUMENTS = f"""
update document d set content = null, body = null where {_PRUNABLE_CONDITION} and (content is not null
    or body is not null)
"""
_DROP_MEMBERSHIPS = f"delete from household_member where retired_in = {_EXPIRED_REVISIONS}"
_DROP_FAILURES = "delete from failed_item where job_id in (select id from job where ended <= %(before)s)"
_SET_HORIZON = """
insert into setting values ('pruned_before', %(before)s::timestamptz::text) on conflict (name)
do update set value = greatest(setting.value::timestamptz, excluded.value::timestamptz)::text
"""


def prune_history(tx: Transaction, before: datetime) -> dict[str, int]:
    """Prune history up to `before`, and return the counts of removed versions and failed items."""

    def execute_statements(*statements: str) -> int:
        return sum(tx.execute(statement, before=before).rowcount for statement in statements)

    entity_version_count = execute_statements(_DROP_ENTITIES, _CLEAR_ENTITIES)
    execute_statements(_DROP_MEMBERSHIPS, _CREATE_NEEDED_TABLE, _SET_HORIZON)
    tx.execute("analyze needed")
    document_version_count = execute_statements(_DROP_DOCUMENTS, _CLEAR_DOCUMENTS)
    return {
        "entityVersions": entity_version_count,
        "documentVersions": document_version_count,
        "failedItems": execute_statements(_DROP_FAILURES),
    }
