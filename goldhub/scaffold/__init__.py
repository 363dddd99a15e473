"""Generation of a mastering project from input files. `planning` decides, and `project_writer` writes."""
