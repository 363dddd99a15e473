"""Exports of entities and records, whole or as the changes since a time."""
