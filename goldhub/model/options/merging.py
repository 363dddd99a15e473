"""The keys of a merging step."""

# ruff: noqa: RUF012 (pydantic copies mutable defaults)

from typing import Annotated, Any

from pydantic import BeforeValidator

from goldhub.model.option_types import (
    ANY_USER,
    FULL_READ,
    MODULE,
    NEVER,
    ONE_OR_MANY,
    Bool,
    Nested,
    Number,
    Object,
    Objects,
    Options,
    PositiveInt,
    Strings,
    Text,
)
from goldhub.model.options.legacy_mastering import LegacyMergeOptions, LegacyStrategyKeys
from goldhub.model.options.targets import Functions, TargetOptions


def _replace_all_with_zero(value: Any) -> Any:
    return 0 if str(value).lower() == "all" else value


_Limit = Annotated[PositiveInt, BeforeValidator(_replace_all_with_zero)]


class SourceWeight(Options):
    default_request_access = FULL_READ

    source_name: Text = ""
    weight: Number = 0.0


class PriorityOrder(Options):
    default_request_access = FULL_READ

    sources: Annotated[tuple[SourceWeight, ...], ONE_OR_MANY] = ()
    time_weight: Number = 0.0
    length_weight: Number = 0.0
    frequency_weight: Number = 0.0


class StrategyOptions(LegacyStrategyKeys):
    """The settings of a strategy, which a rule or a group may also hold."""

    ignored_keys = {"mergeType", "mergeModuleNamespace"}

    strategy_name: Text = ""
    default: Bool = False
    merge_strategy_name: Text = ""
    max_values: _Limit = None
    max_sources: _Limit = None
    priority_order: PriorityOrder = PriorityOrder.model_construct()
    retain_duplicate_values: Bool = False
    clean_values: Bool = False
    full_values: Bool = False
    placeholders: Strings = ()
    merge_module_path: Annotated[Text, MODULE] = ""
    merge_module_function: Annotated[Text, NEVER] = ""


class MergeRuleOptions(StrategyOptions, TargetOptions):
    pass


class MergeGroupOptions(StrategyOptions):
    group_name: Text = ""
    entity_property_paths: Strings = ()
    may_be_swapped: Bool = False


class CollectionChanges(Options):
    default_request_access = ANY_USER

    add: Strings = ()
    remove: Strings = ()
    set: Strings = ()


class TargetCollections(Options):
    default_request_access = ANY_USER

    on_merge: CollectionChanges | None = None
    on_archive: CollectionChanges | None = None
    on_no_match: CollectionChanges | None = None
    on_notification: CollectionChanges | None = None
    on_auditing: CollectionChanges | None = None


class HouseholdOptions(Options):
    """The dotted paths of the properties that households are formed from."""

    street: Strings = ()
    postcode: Text = ""
    city: Text = ""
    surname: Text = ""
    full_name: Text = ""
    phones: Strings = ()
    emails: Strings = ()

    @property
    def paths(self) -> tuple[str, ...]:
        paths = (*self.street, self.postcode, self.city, self.surname, self.full_name, *self.phones, *self.emails)
        return tuple(filter(None, paths))


class PermissionChanges(Options):
    """Each list, joined with commas, is `role,capability,...`."""

    default_request_access = FULL_READ

    add: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()
    remove: Annotated[tuple[Text, ...], ONE_OR_MANY] = ()


class TargetPermissions(Options):
    default_request_access = FULL_READ

    on_merge: PermissionChanges | None = None
    on_archive: PermissionChanges | None = None
    on_no_match: PermissionChanges | None = None
    on_notification: PermissionChanges | None = None
    on_auditing: PermissionChanges | None = None


class TripleMerge(Options):
    ignored_keys = {"namespace"}

    at: Annotated[Text, MODULE] = ""
    function: Text = ""


class MergeOptions(LegacyMergeOptions):
    """The keys that are valid both in the step and in its `mergeOptions`."""

    merge_rules: Annotated[Objects, Nested(lambda: MergeRuleOptions, "merge rule"), FULL_READ] = []
    merge_strategies: Annotated[Objects, Nested(lambda: StrategyOptions, "merge strategy"), FULL_READ] = []
    merge_groups: Annotated[Objects, Nested(lambda: MergeGroupOptions, "merge group"), FULL_READ] = []
    merging: Annotated[Objects, Nested(lambda: MergeRuleOptions), FULL_READ] = []
    """The legacy form of `mergeRules`."""
    last_updated_location: Annotated[Object, Nested(lambda: TargetOptions), FULL_READ] = {}
    target_collections: Annotated[TargetCollections, ANY_USER] = TargetCollections.model_construct()
    target_permissions: Annotated[TargetPermissions, FULL_READ] = TargetPermissions.model_construct()
    custom_apply_document_context_interceptors: Functions = ()
    triple_merge: TripleMerge | None = None
    use_load_time: Annotated[Bool, ANY_USER] = True
    households: HouseholdOptions | None = None


class NestedMergeOptions(MergeOptions):
    ignored_keys = {"collections", "targetEntity", "targetEntityType", "matchOptions"}
