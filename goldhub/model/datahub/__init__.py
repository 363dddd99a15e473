"""Data Hub's legacy project formats."""
