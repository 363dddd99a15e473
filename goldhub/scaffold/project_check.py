"""Static validation of a project's files, without a database."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from goldhub.common.errors import GoldhubError
from goldhub.common.urls import get_scheme, has_inline_secret
from goldhub.io.data_sources import parse_database_input
from goldhub.io.file_discovery import find_input_files
from goldhub.io.object_storage import parse_path
from goldhub.jobs.plan_builder import parse_declared_columns
from goldhub.mastering.stored_rules import MatchRules, MergeConfig
from goldhub.matching.rules.compilation import check_recordlinkage
from goldhub.model.database import Database
from goldhub.model.deployed_documents import list_deployed_files, read_deployed_document
from goldhub.model.entity import Entity
from goldhub.model.envelope import split_envelope
from goldhub.model.mapping_compiler import CompiledMapping, MappingError
from goldhub.model.match_settings import MatchSettings
from goldhub.model.merge_settings import MergeSettings
from goldhub.model.option_keys import find_key_errors
from goldhub.model.options.artifacts import EntityFile
from goldhub.model.options.steps import MappingOptions, StepOptions
from goldhub.model.project import DATA_DIRECTORY, Project
from goldhub.model.references import find_reference_errors
from goldhub.model.schedule import Schedule, parse_schedules
from goldhub.model.step import Step
from goldhub.model.xpath.expression import XPathExpression
from goldhub.tasks.custom.legacy_plugins import load_plugin
from goldhub.tasks.ingest.settings import IngestSettings


@dataclass
class CheckReport:
    """The result of a project check."""

    files: list[str] = field(default_factory=list)
    """Faults in files that no flow's own faults mention."""
    flows: dict[str, list[str]] = field(default_factory=dict)
    """Each flow's faults. One with none will run."""
    to_port: dict[str, str] = field(default_factory=dict)
    """Each module that a flow needs and that has no Python version, and the file to write."""
    notes: list[str] = field(default_factory=list)
    """What is allowed, but is probably not meant."""

    @property
    def ok(self) -> bool:
        return not self.files and not any(self.flows.values())


def check_project(project: Project, validate_schedule: Callable[[Schedule], object]) -> CheckReport:
    """Return the errors and warnings of `project`.

    `validate_schedule` raises for a schedule that the scheduler would reject.
    """
    report = CheckReport()
    for flow_name in project.flow_names:
        errors: list[str] = []
        with _collect_errors(errors):
            for step_number in project.load_flow(flow_name).entries:
                step_errors: list[str] = []
                with _collect_errors(step_errors):
                    [loaded_step] = project.inspect_steps(flow_name, [step_number])
                    step_errors += loaded_step.key_errors
                    report.notes += loaded_step.key_warnings
                    _StepChecker(project, loaded_step.step, step_errors, report).run_checks()
                errors += [
                    message if f": step {step_number}: " in message else f"step {step_number}: {message}"
                    for message in step_errors
                ]
        with _collect_errors(errors):
            for schedule in parse_schedules(project.load_flow(flow_name)):
                validate_schedule(schedule)
        report.flows[flow_name] = errors
    flow_error_text = "\n".join(message for errors in report.flows.values() for message in errors)
    report.files = [message for message in _find_file_errors(project) if message not in flow_error_text]
    report.notes = list(dict.fromkeys(report.notes))
    return report


@contextmanager
def _collect_errors(errors: list[str], location_prefix: str = "") -> Iterator[None]:
    """Catch a GoldhubError or OSError and append its new lines to `errors`, each with `location_prefix`."""
    try:
        yield
    except (GoldhubError, OSError) as error:
        errors += [location_prefix + line for line in str(error).splitlines() if location_prefix + line not in errors]


def _find_file_errors(project: Project) -> list[str]:
    errors: list[str] = []
    for file in project.artifact_files:
        with _collect_errors(errors):
            project.read_json(file)
    for file in project.entity_files:
        with _collect_errors(errors):
            errors += find_key_errors(EntityFile, project.read_json(file), project.get_relative_path(file))
            errors += project.load_entity_file(file).find_pii_errors()
    with _collect_errors(errors):
        errors += [error for entity in project.entities for error in find_reference_errors(entity, project.entities)]
    for file in list_deployed_files(project):
        if file.is_relative_to(project.root / DATA_DIRECTORY):
            with _collect_errors(errors):
                document = read_deployed_document(project, file)
                with _collect_errors(errors, f"{project.get_relative_path(file)}: "):
                    split_envelope(document, Database.FINAL)
    return errors


class _StepChecker:
    def __init__(self, project: Project, step: Step, errors: list[str], report: CheckReport) -> None:
        self.project, self.step, self.errors, self.report = project, step, errors, report

    def run_checks(self) -> None:
        step = self.step = self.drop_invalid_options()
        settings = [name for name, member in vars(Step).items() if isinstance(member, property)]
        with _collect_errors(self.errors):
            if step.type in ("ingestion", "merging") or step.collects_ids:
                settings.remove("source_query")
        for name in settings:
            with _collect_errors(self.errors):
                getattr(step, name)  # raises for an invalid value
        checks: list[Callable[[], Any]] = [
            self.check_modules,
            self.check_extensions,
            lambda: parse_declared_columns(step),
        ]
        if step.type == "ingestion":
            checks.append(self.check_inputs)
        elif step.builtin and step.type == "mapping":
            checks += [self.check_mapping, self.check_mapping_parameters]
        elif step.builtin:
            checks += [self.check_matching] * (step.type != "merging") + [self.check_merging] * (
                step.type != "matching"
            )
        for run_check in checks:
            with _collect_errors(self.errors):
                run_check()

    def drop_invalid_options(self) -> Step:
        """Report each invalid `StepOptions` value, and return the step without them for the other checks."""
        valid_options = {}
        for key, value in self.step.options.items():
            with _collect_errors(self.errors):
                StepOptions.parse({key: value}, self.step.format_location())
                valid_options[key] = value
        return replace(self.step, options=valid_options)

    def require_function(self, path: str, function: str) -> None:
        with _collect_errors(self.errors):
            if not (file := self.project.get_module_file(path)).is_file():
                self.report.to_port[path] = self.project.get_relative_path(file)
            if path in self.step.plugins.values():
                load_plugin(self.project, path, function)
            else:
                self.project.load_function(path, function)

    def check_modules(self) -> None:
        step = self.step
        for function, path in step.plugins.items():
            if path:
                self.require_function(path, function)
        if self.report.to_port.keys() & step.plugins.values():
            self.report.notes.append("For a plugin that is still Data Hub's template, an empty file will do.")
        if step.module_path and not step.plugins:
            for function in ("main", "collect") if step.needs_collector else ("main",):
                self.require_function(step.module_path, function)

    def check_extensions(self) -> None:
        if source_module := self.step.source_module:
            self.require_function(*source_module)
        for interceptor in self.step.interceptors:
            self.require_function(interceptor.path, "main")
        if hook := self.step.hook:
            self.require_function(hook.module, "main")

    def check_inputs(self) -> None:
        step = self.step
        if step.plugins and not step.options.get("inputFilePath"):
            self.report.notes.append(f"{step.file}: give this flow its inputFilePath and sourceFormat in `options=`.")
            return
        settings = IngestSettings.from_step(step)
        if any(map(has_inline_secret, settings.paths)):
            advice = "Write ${NAME} for an environment variable, or ${secret:name} for a Prefect Secret block."
            self.errors.append(f"{step.format_location('inputFilePath')} holds a password. {advice}")
        for path in (path for path in settings.paths if not (get_scheme(path) or parse_database_input(path))):
            with _collect_errors(self.errors, f"{step.format_location('inputFilePath')}: "):
                input_files = find_input_files(parse_path(path, self.project.root), settings.accepts_file, False)
                if not any(input_files):
                    self.report.notes.append(f"{step.format_location()}: {path} holds no {settings.format} file.")

    def check_mapping(self) -> None:
        try:
            mapping = CompiledMapping.from_step(self.project, self.step)
        except MappingError as error:
            self.report.to_port |= error.to_port
            raise
        if not mapping.lenient and self.step.parse_options(MappingOptions).source_context.strip("/"):
            advice = "Only default-mapping reads it: put it at the start of each sourcedFrom."
            self.report.notes.append(f"{self.step.format_location('sourceContext')} is ignored. {advice}")
        self.report.notes += [f"{self.step.format_location()}: {note}" for note in mapping.warnings]

    def check_mapping_parameters(self) -> None:
        if path := self.step.parse_options(MappingOptions).mapping_parameters_module_path:
            self.require_function(path, "getParameterValues")

    @cached_property
    def entity(self) -> Entity | None:
        return self.project.load_entity(self.step.entity_type) if self.step.entity_type else None

    def check_matching(self) -> None:
        with _collect_errors(self.errors):
            MatchRules.from_step(self.step, self.entity, [])
        with _collect_errors([]):  # these errors were reported above
            settings = MatchSettings.from_options(self.step.options)
            self.report.notes += [
                f"{self.step.format_location()}: {warning}"
                for target_settings in settings.targets
                for warning in target_settings.find_warnings(self.entity)
            ]
            for function_ref in settings.functions:
                self.require_function(function_ref.module, function_ref.name)
            for name in settings.exclusion_lists:
                with _collect_errors(self.errors):
                    self.project.load_exclusion_list(name)
            for target in settings.get_xpath_targets(self.entity).values():
                with _collect_errors(self.errors, self.step.format_location("documentXPath: ")):
                    XPathExpression(target.xpath, target.namespaces)
            with _collect_errors(self.errors):
                check_recordlinkage(settings, self.entity, self.project)

    def check_merging(self) -> None:
        with _collect_errors(self.errors):
            MergeConfig.from_step(self.project, self.step, self.entity, "json")
        with _collect_errors([]):
            for function_ref in MergeSettings.from_options(self.step.options).functions:
                self.require_function(function_ref.module, function_ref.name)
