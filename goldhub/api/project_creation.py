"""Creating a project directory: an empty one, or the demo's sample files."""

from goldhub.sample import SAMPLE_ENTITY_TYPE, copy_sample_files
from goldhub.scaffold.project_directory import create_project

__all__ = ["SAMPLE_ENTITY_TYPE", "copy_sample_files", "create_project"]
