"""Test databases, cloned from a template that is migrated once."""

import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit

import psycopg

from goldhub.store.local.server import LocalServer


class DatabaseFactory:
    def __init__(self, admin_url=None):
        if not admin_url:
            with (server := LocalServer()).open_admin_connection():
                admin_url = server.get_url("postgres")
        self.admin_url = admin_url
        self.template_name = None

    @contextmanager
    def create_temporary_database(self, migrated=True):
        name = self._create_database(self._ensure_template() if migrated else "template0")
        try:
            yield self._build_url(name)
        finally:
            self._drop_database(name)

    def drop_template(self):
        if self.template_name:
            self._drop_database(self.template_name)

    def _ensure_template(self):
        if self.template_name is None:
            from goldhub.store.database import Store

            name = self._create_database("template0")
            Store(self._build_url(name)).close()
            self.template_name = name
        return self.template_name

    def _build_url(self, name):
        parts = urlsplit(self.admin_url)
        return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}".removesuffix("?")

    def _create_database(self, template):
        name = f"test_{secrets.token_hex(6)}"
        self._execute_as_admin(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        return name

    def _drop_database(self, name):
        self._execute_as_admin(f"DROP DATABASE {name} (FORCE)")

    def _execute_as_admin(self, statement):
        with psycopg.connect(self.admin_url, autocommit=True) as admin:
            admin.execute(statement)
