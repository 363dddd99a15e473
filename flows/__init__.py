"""Prefect flows, and the local Prefect server."""
