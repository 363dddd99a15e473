"""The report: one self-contained HTML file on a model and its result."""
