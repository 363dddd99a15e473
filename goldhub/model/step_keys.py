"""The check that each key of a step's options is an option, is listed as ignored, or reaches the project's code."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from goldhub.model.auto_settings import AutoOptions
from goldhub.model.option_keys import OptionKey, iter_option_keys
from goldhub.model.options.steps import OPTIONS_BY_STEP_TYPE, AnyStepOptions, LineageOptions
from goldhub.model.step import Step

# These models report their own unknown keys, even in a step that runs project code.
_SELF_CHECKING_MODELS = (AutoOptions, LineageOptions)


@dataclass(frozen=True)
class LoadedStep:
    step: Step
    key_errors: list[str]
    key_warnings: list[str]
    """For keys that only the project's code can read, and that resemble an option."""


def check_step_keys(
    step: Step, inherited_keys: set[str], file_errors: list[str], get_flow_steps: Callable[[], Iterable[Step]]
) -> LoadedStep:
    """Return `step` with `file_errors` and the errors for its unknown option keys.

    `inherited_keys` come from the flow or the run, so they are valid if any step of the flow can use them.
    """
    location = step.format_location()
    step_options = {key: value for key, value in step.options.items() if key not in inherited_keys}
    inherited_options = {key: value for key, value in step.options.items() if key in inherited_keys}
    step_keys = _get_unknown_keys(iter_option_keys(OPTIONS_BY_STEP_TYPE[step.type], step_options, location))
    flow_keys = _get_unknown_keys(iter_option_keys(AnyStepOptions, inherited_options, f'Flow "{step.flow_name}"'))
    errors, warnings = list(file_errors), []
    for keys, get_readers in ((step_keys, lambda: [step]), (flow_keys, get_flow_steps)):
        if keys and any(map(_names_project_code, get_readers())):
            typos = (key for key in keys if key.is_probable_typo)
            warnings += [f"{key.format_error()} Only the project's code can read it." for key in typos]
        else:
            errors += [key.format_error() for key in keys]
    return LoadedStep(step, errors, warnings)


def _get_unknown_keys(keys: Iterable[OptionKey]) -> list[OptionKey]:
    return [key for key in keys if key.is_unknown and key.model not in _SELF_CHECKING_MODELS]


def _names_project_code(step: Step) -> bool:
    keys = iter_option_keys(OPTIONS_BY_STEP_TYPE[step.type], step.options, "")
    return bool(step.module_path) or any(key.names_module for key in keys)
