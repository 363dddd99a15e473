"""A list of Data Hub's mastering interceptors, each of which receives the previous one's result."""

from collections.abc import Sequence
from typing import Any

from goldhub.common.errors import ProjectError
from goldhub.model.match_settings import CodeReference
from goldhub.model.module_loader import describe_user_error
from goldhub.model.project import Project


class InterceptorChain:
    def __init__(self, project: Project, option_name: str, references: Sequence[CodeReference]) -> None:
        self.option_name = option_name
        self._functions = [(code.name, project.load_function(code.module, code.name)) for code in references]

    def apply(self, value: Any, *arguments: Any) -> Any:
        """Return `value` after `value = function(value, *arguments)` for each function."""
        for name, function in self._functions:
            try:
                value = function(value, *arguments)
            except Exception as error:
                raise ProjectError(f"{self.option_name}: {name} failed: {describe_user_error(error)}") from None
        return value
