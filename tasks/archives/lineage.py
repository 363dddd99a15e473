"""Lineage plans of archive imports and exports. Documents pass through unchanged unless there is a transform."""

from goldhub.jobs.plan_builder import PlanContext, build_filter_dependencies
from goldhub.lineage.plan import Dataset, LineagePlan
from goldhub.model.query import Query
from goldhub.tasks.archives.options import ExportOptions, ImportOptions


def build_import_plans(plan_context: PlanContext, options: ImportOptions) -> list[LineagePlan]:
    collections = sorted(plan_context.report.lineage.target_collections)
    targets = plan_context.get_target_datasets(plan_context.step.target_database, collections)
    files = [Dataset.from_file(path) for path in options.paths]
    return plan_context.build_plans("Import", files, targets, copies=not options.transform)


def build_archive_export_plans(plan_context: PlanContext, options: ExportOptions, query: Query) -> list[LineagePlan]:
    sources = plan_context.get_source_datasets(plan_context.step.source_database, query)
    filter_dependencies = () if options.transform else build_filter_dependencies(sources, query)
    output_directory = Dataset.from_file(options.path)
    return plan_context.build_plans(
        "Export", sources, [output_directory], influences=filter_dependencies, copies=not options.transform
    )
