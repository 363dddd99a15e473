"""Flux and MLCP archives: ZIP files of documents with their metadata."""
