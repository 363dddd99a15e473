"""The merge step: write one golden record for each cluster."""
