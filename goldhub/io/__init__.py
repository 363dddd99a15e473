"""Readers and writers. `data_sources` reads the rows of any input, and `table_writer` writes tables."""
