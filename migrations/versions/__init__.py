"""One file for each revision, named by its number. A released revision is never edited."""
