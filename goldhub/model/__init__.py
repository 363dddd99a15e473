"""Project files, documents and queries as typed models, with no database."""
