"""Selection of golden values, with no database."""
