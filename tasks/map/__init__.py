"""The map step: source documents in, entity instances out."""
