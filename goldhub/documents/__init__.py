"""Reading, editing and searching documents, and their provenance."""
