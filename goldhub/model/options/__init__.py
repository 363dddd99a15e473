"""The pydantic models that declare every key of the project files."""
