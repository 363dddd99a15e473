"""References between entities, households, and the views `relationship` and `hierarchy`."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

# One row for each target that an entity version references, with the entity that has that target at `as_of`, or now if
# `as_of` is null. The planner inlines the function and drops the branch that does not apply.
_RESOLVE_REFERENCES = """
create function resolve_references(as_of timestamptz)
returns table (entity bigint, type text, name text, target_type text, is_array boolean, ordinal bigint, target bigint,
               target_entity bigint)
language sql stable parallel safe begin atomic
    select e.id, e.type, p.name, p.target_type, p.is_array, r.ordinal, r.target, t.id
    from entity e
    cross join unnest(e.reference_properties, e.reference_targets) with ordinality r (property, target, ordinal)
    join reference_property p on p.id = r.property
    left join lateral (
        select m.entity from member m where not p.by_alias and m.key = r.target and m.type = p.target_type
        union all
        select a.id from entity a where p.by_alias and a.aliases @> array[r.target] and a.retired_in is null
    ) t (id) on true
    where as_of is null and e.retired_in is null and e.reference_targets is not null
    union all
    select e.id, e.type, p.name, p.target_type, p.is_array, r.ordinal, r.target, t.id
    from entity e
    cross join unnest(e.reference_properties, e.reference_targets) with ordinality r (property, target, ordinal)
    join reference_property p on p.id = r.property
    left join (
        select a.id, a.type, unnest(a.keys || a.aliases) as target from entity a
        where a.type in (select target_type from reference_property)
        and a.revision in (select id from revision where at <= as_of)
        and (a.retired_in is null or a.retired_in in (select id from revision where at > as_of))
    ) t on t.target = r.target and t.type = p.target_type
    where as_of is not null and e.reference_targets is not null
    and e.revision in (select id from revision where at <= as_of)
    and (e.retired_in is null or e.retired_in in (select id from revision where at > as_of));
end
"""
# A single-valued reference links to its first target that resolves to another entity, and an array to all such targets.
_RESOLVE_RELATIONSHIPS = """
create function resolve_relationships(as_of timestamptz)
returns table (entity bigint, type text, name text, target_type text, is_array boolean, ordinal bigint,
               target_entity bigint)
language sql stable parallel safe begin atomic
    select distinct on (r.entity, r.type, r.name, r.target_type, r.is_array,
                        case when r.is_array then r.target_entity end)
           r.entity, r.type, r.name, r.target_type, r.is_array, r.ordinal, r.target_entity
    from resolve_references(as_of) r where r.target_entity <> r.entity
    order by r.entity, r.type, r.name, r.target_type, r.is_array, case when r.is_array then r.target_entity end,
             r.ordinal, r.target_entity;
end
"""
_RELATIONSHIP = """
create view relationship as
select public_id('e', entity) as from_entity_id, name, public_id('e', target_entity) as to_entity_id
from resolve_relationships(null)
"""
# The recursion descends from the roots. Each entity has one parent, so it never enters a cycle.
_HIERARCHY = """
create view hierarchy as
with recursive parent_property as (
    select type, name from reference_property where is_current and type = target_type and not is_array),
edge as materialized (
    select entity, name, target_entity from resolve_relationships(null)
    where type = any(array(select type from parent_property)) and type = target_type and not is_array),
tree (entity, name, root, depth) as (
    select c.entity, c.name, c.target_entity, 1 from edge c
    where not exists (select from edge p where p.entity = c.target_entity and p.name = c.name)
    union all
    select c.entity, c.name, t.root, t.depth + 1
    from tree t join edge c on c.target_entity = t.entity and c.name = t.name)
select public_id('e', e.id) as entity_id, p.name, public_id('e', edge.target_entity) as parent_entity_id,
       public_id('e', case when edge.entity is null then e.id else tree.root end) as ultimate_parent_entity_id,
       case when edge.entity is null then 0 else tree.depth end as depth
from parent_property p join entity e on e.type = p.type and e.retired_in is null and e.golden is not null
left join edge on edge.entity = e.id and edge.name = p.name
left join tree on tree.entity = e.id and tree.name = p.name
"""


def upgrade() -> None:
    for name in ("reference_properties", "reference_targets", "aliases"):
        op.add_column("entity", sa.Column(name, sa.ARRAY(sa.BigInteger()), nullable=True))
        op.execute(f"alter table entity alter {name} set statistics 0")  # erasure cannot reach the planner's samples
    op.create_index(
        "entity_reference_targets",
        "entity",
        ["reference_targets"],
        postgresql_using="gin",
        postgresql_where=sa.text("reference_targets is not null"),
    )
    op.create_index(
        "entity_aliases",
        "entity",
        ["aliases"],
        postgresql_using="gin",
        postgresql_where=sa.text("aliases is not null"),
        postgresql_with={"fastupdate": "off"},
    )
    op.create_table(
        "reference_property",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("target_type", sa.Text(), nullable=False),
        sa.Column("is_array", sa.Boolean(), nullable=False),
        sa.Column("by_alias", sa.Boolean(), nullable=False),
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "household_member",
        sa.Column("entity", sa.BigInteger(), nullable=False),
        sa.Column("household", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("retired_in", sa.BigInteger(), nullable=True),
        sa.Column("type", sa.Text(), nullable=False),
        sa.Column("addresses", sa.ARRAY(sa.BigInteger()), nullable=True),
    )
    op.execute("alter table household_member alter addresses set statistics 0")
    op.create_index("household_member_entity", "household_member", ["entity"])
    op.create_index(
        "household_member_household", "household_member", ["household"], postgresql_where=sa.text("household <> entity")
    )
    op.create_index("household_member_addresses", "household_member", ["addresses"], postgresql_using="gin")
    for statement in (_RESOLVE_REFERENCES, _RESOLVE_RELATIONSHIPS, _RELATIONSHIP, _HIERARCHY):
        op.execute(statement)
