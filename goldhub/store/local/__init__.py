"""The private PostgreSQL server, which starts on demand, and each project's database on it."""

from goldhub.store.local.hubs import get_hub_url

__all__ = ["get_hub_url"]
