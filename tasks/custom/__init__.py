"""The custom step, which runs the project's Python code."""
