"""The server's users and their tokens."""

import re
import secrets
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from goldhub.api.service import HubService
from goldhub.common.errors import UsageError, format_suggestion
from goldhub.model.access import ROLE_NAMES, Access, Role
from goldhub.model.passwords import DIGEST_REALM, compute_http_digest, hash_password, hash_token
from goldhub.store import users
from goldhub.store.database import Transaction
from goldhub.store.tables.users import Account, Token

USER_CACHE_TTL_SECONDS = 0.2  # how long a server caches a user's account data
_DIGEST_DISABLED = ""  # Digest is disabled; None means only that no password is set yet
_NAME_PATTERN = re.compile(r"[A-Za-z0-9_.@+-]{1,100}")


class UserService(HubService):
    def list_users(self) -> dict[str, list[str]]:
        """Return each user's roles by user name."""
        return self._run_user_operation(lambda tx: {account.name: account.roles for account in users.list_accounts(tx)})

    def add_user(
        self, name: str, roles: Sequence[str], password: str | None = None, *, allow_digest: bool = True
    ) -> None:
        """Add a user. Without `password`, the user can authenticate only with tokens."""
        if not _NAME_PATTERN.fullmatch(name):
            raise UsageError("A user's name has 1 to 100 letters, digits and any of _ . @ + -")
        credentials = _hash_credentials(name, password, allow_digest)
        self._run_user_operation(
            lambda tx: users.add_account(tx, Account(name=name, roles=_validate_roles(roles), **credentials))
        )

    def set_user(
        self,
        name: str,
        roles: Sequence[str] = (),
        password: str | None = None,
        *,
        allow_digest: bool | None = None,
    ) -> None:
        """Replace the roles, the password or both. A new password revokes the user's tokens and sessions.

        Once disabled, Digest stays disabled until `allow_digest` is passed with a password.
        """

        def update_account(tx: Transaction) -> None:
            account = users.get_account(tx, name)
            is_digest_allowed = account.digest != _DIGEST_DISABLED if allow_digest is None else allow_digest
            account.sqlmodel_update(
                _hash_credentials(name, password, is_digest_allowed)
                | ({"roles": _validate_roles(roles)} if roles else {})
            )
            if password is not None:
                users.revoke_all_tokens(tx, name)

        self._run_revocation(update_account)

    def remove_user(self, name: str) -> None:
        self._run_revocation(lambda tx: users.remove_account(tx, name))

    def issue_token(self, name: str, lasts: timedelta | None = None) -> str:
        """Return a new bearer token. Only its hash is stored, so it cannot be shown again."""
        token = f"gh_{secrets.token_urlsafe(32)}"
        expires = None if lasts is None else datetime.now(UTC) + lasts
        self._run_user_operation(
            lambda tx: users.add_token(tx, Token(hash=hash_token(token), account=name, expires=expires)),
            owner=name,
        )
        return token

    def revoke_token(self, token: str) -> None:
        """Revoke `token`. Any holder of the token may do so."""
        self._run_revocation(lambda tx: users.revoke_token(tx, hash_token(token)), owner=self.session.user)

    def revoke_tokens(self, name: str) -> int:
        return self._run_revocation(lambda tx: users.revoke_all_tokens(tx, name))

    def add_first_admin(self) -> str | None:
        """If the hub has no users, add `admin` and return its generated password."""
        password = secrets.token_urlsafe(18)

        def add_admin_if_no_users(tx: Transaction) -> str | None:
            if users.list_accounts(tx):
                return None
            users.add_account(tx, Account(name="admin", roles=["admin"], **_hash_credentials("admin", password, True)))
            return password

        return self._run_user_operation(add_admin_if_no_users)

    def _run_user_operation[Result](
        self, operation: Callable[[Transaction], Result], owner: str | None = None
    ) -> Result:
        if owner != self.session.user:
            self.session.access.require_role(Role.ADMIN)
        return self.session.store.run_transaction(None, operation)

    def _run_revocation[Result](self, operation: Callable[[Transaction], Result], owner: str | None = None) -> Result:
        result = self._run_user_operation(operation, owner)
        time.sleep(USER_CACHE_TTL_SECONDS)  # wait for cache expiry, so that no server still accepts the revoked access
        return result


def _validate_roles(roles: Sequence[str]) -> list[str]:
    if not all(map(_NAME_PATTERN.fullmatch, roles)):
        raise UsageError("A role's name has 1 to 100 letters, digits and any of _ . @ + -")
    if Access.from_role_names(roles).role == Role.ANYONE:
        hint = "".join(format_suggestion(role, ROLE_NAMES) for role in roles[:1])
        raise UsageError(f"A user needs one of the roles reader, steward, operator and admin.{hint}")
    return list(dict.fromkeys(roles))


def _hash_credentials(name: str, password: str | None, allow_digest: bool) -> dict[str, str]:
    if password == "":
        raise UsageError("The password is empty.")
    credentials = (
        {"password": hash_password(password), "digest": compute_http_digest(name, DIGEST_REALM, password)}
        if password
        else {}
    )
    return credentials if allow_digest else credentials | {"digest": _DIGEST_DISABLED}
