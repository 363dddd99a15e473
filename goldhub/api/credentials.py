"""Credential storage and hashing, for the server's authentication. Needs no authenticated user."""

from datetime import timedelta

from goldhub.api.service import HubService
from goldhub.model.access import Role
from goldhub.model.passwords import DIGEST_REALM, compute_http_digest, hash_token, verify_password
from goldhub.store import users
from goldhub.store.tables.users import Account

__all__ = ["DIGEST_REALM", "Account", "CredentialStore", "Role", "compute_http_digest", "hash_token", "verify_password"]


class CredentialStore(HubService):
    def get_signing_secret(self) -> bytes:
        """Return the hub's random secret, which all server processes share."""
        with self.session.store.open_snapshot() as tx:
            return users.get_hub_secret(tx).encode()

    def find_account(self, name: str) -> Account | None:
        with self.session.store.begin_transaction() as tx:
            return users.find_account(tx, name)

    def find_account_by_token(self, token_hash: str) -> Account | None:
        with self.session.store.begin_transaction() as tx:
            return users.find_account_by_token(tx, token_hash)

    def use_nonce(self, nonce: str, nonce_count: int, *, is_recent: bool) -> bool:
        """Record a Digest `nonce` with `nonce_count`. Return False for a replay, or an unknown nonce that is old."""
        with self.session.store.begin_transaction() as tx:
            return users.use_nonce(tx, nonce, nonce_count, recent=is_recent)

    def delete_idle_nonces(self, idle_timeout: timedelta) -> None:
        with self.session.store.begin_transaction() as tx:
            users.delete_idle_nonces(tx, idle_timeout)
