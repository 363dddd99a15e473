"""The ingestion step, which loads files into staging documents."""
