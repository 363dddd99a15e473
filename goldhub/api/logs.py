"""Logging configuration for a process that hosts a hub."""

from goldhub.flows.logs import configure_logging

__all__ = ["configure_logging"]
