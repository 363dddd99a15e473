"""Full-text search of documents and entities."""
