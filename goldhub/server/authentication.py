"""Digest, Basic and bearer token authentication, with rate limiting of failed attempts."""

import base64
import hmac
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from urllib.request import parse_http_list

from cachetools import LRUCache, TTLCache
from fastapi import Request
from fastapi.concurrency import run_in_threadpool

from goldhub.api.credentials import (
    DIGEST_REALM,
    Account,
    CredentialStore,
    compute_http_digest,
    hash_token,
    verify_password,
)
from goldhub.api.users import USER_CACHE_TTL_SECONDS
from goldhub.server.errors import HttpError

MAX_FAILURES_PER_USER = 10  # from one IP address
MAX_FAILURES_PER_ADDRESS = 100
LOCKOUT_SECONDS = 60
# The Node client never renews its first nonce, so a nonce that is in use must not expire.
NONCE_FIRST_USE_TIMEOUT = timedelta(hours=1)
NONCE_IDLE_TIMEOUT = timedelta(days=90)

_CACHE_SIZE = 50_000


class Authenticator:
    """Authenticates requests. It is used only on the event loop, so its caches need no lock."""

    def __init__(self, credentials: CredentialStore) -> None:
        self._credentials = credentials
        self._secret = credentials.get_signing_secret()
        self._accounts: LRUCache[tuple[object, str], tuple[float, Account]] = LRUCache(_CACHE_SIZE)
        self._verified_passwords: LRUCache[str, bool] = LRUCache(_CACHE_SIZE)  # cached because scrypt is slow by design
        self._authenticated_clients: LRUCache[tuple[str, str], bool] = LRUCache(_CACHE_SIZE)
        self._failure_counts: TTLCache[object, int] = TTLCache(_CACHE_SIZE, LOCKOUT_SECONDS)
        self._next_nonce_cleanup = 0.0

    async def authenticate(self, request: Request) -> Account | None:
        """Return the account that the Authorization header authenticates, or None."""
        scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
        match scheme.lower():
            case "bearer":
                return await self.authenticate_token(credentials.strip())
            case "digest":
                return await self._authenticate_digest(request, credentials)
            case "basic":
                with suppress(ValueError):
                    name, _, password = _decode_credentials(base64.b64decode(credentials)).partition(":")
                    return await self.authenticate_password(request, name, password)
        return None

    async def authenticate_token(self, token: str) -> Account | None:
        """Return the account of `token`, or None. Failures are not counted, since tokens are too long to guess."""
        return await self._get_account(self._credentials.find_account_by_token, hash_token(token))

    async def authenticate_password(self, request: Request, name: str, password: str) -> Account | None:
        """Return the account `name` if `password` is correct, else None.

        Raises HttpError 429 after too many failures.
        """
        attempt_key = self._begin_attempt(request, name)
        account = await self._get_account(self._credentials.find_account, name)
        password_hash = account.password if account else None
        cache_key = self._sign_text(f"{password_hash}:{password}")
        if cache_key not in self._verified_passwords:
            if not await run_in_threadpool(verify_password, password, password_hash):
                return self._record_attempt(attempt_key, None)
            self._verified_passwords[cache_key] = True
        return self._record_attempt(attempt_key, account)

    def create_challenge(self) -> HttpError:
        salt = f"{int(time.time()):012x}{secrets.token_hex(8)}"  # signed, so a challenge needs no server state
        header = f'Digest realm="{DIGEST_REALM}", qop="auth", nonce="{salt}{self._sign_text(salt)}", opaque="{salt}"'
        message = "Sign in with Digest, Basic or a bearer token. `goldhub users add` makes a user."
        return HttpError(401, message, "UNAUTHORIZED", {"WWW-Authenticate": header})

    async def _authenticate_digest(self, request: Request, header: str) -> Account | None:
        pairs = (item.partition("=") for item in parse_http_list(header))
        fields = {key.strip().lower(): value.strip('"') for key, _, value in pairs}
        name, nonce, uri = (fields.get(key, "") for key in ("username", "nonce", "uri"))
        request_target = b"?".join([request.scope["raw_path"], request.scope["query_string"]]).decode("latin-1")
        if uri.rstrip("?") != request_target.rstrip("?") or not _compare_constant_time(
            nonce[-32:], self._sign_text(nonce[:-32])
        ):
            return None
        qop_fields = [fields.get(key, "") for key in ("nc", "cnonce", "qop")] if "qop" in fields else []
        if not re.fullmatch(r"[0-9a-fA-F]{1,8}", nonce_count := qop_fields[0] if qop_fields else "0"):
            return None
        attempt_key = self._begin_attempt(request, name)
        account = await self._get_account(self._credentials.find_account, name)
        if not (account and account.digest):
            return self._record_attempt(attempt_key, None)
        expected = compute_http_digest(account.digest, nonce, *qop_fields, compute_http_digest(request.method, uri))
        if not _compare_constant_time(fields.get("response", ""), expected):
            return self._record_attempt(attempt_key, None)
        self._check_rate_limit(attempt_key)
        is_first_use = await run_in_threadpool(self._consume_nonce, nonce, int(nonce_count, 16))
        return self._record_attempt(attempt_key, account) if is_first_use else None

    def _consume_nonce(self, nonce: str, nonce_count: int) -> bool:
        """Record the use of `nonce` with `nonce_count`, and return whether it is accepted.

        The signature does not cover the body, so a replayable header would be equivalent to a password.
        """
        now, first_use_seconds = time.time(), NONCE_FIRST_USE_TIMEOUT.total_seconds()
        if now > self._next_nonce_cleanup:
            self._next_nonce_cleanup = now + first_use_seconds
            self._credentials.delete_idle_nonces(NONCE_IDLE_TIMEOUT)
        return self._credentials.use_nonce(nonce, nonce_count, is_recent=now - int(nonce[:12], 16) < first_use_seconds)

    async def _get_account(self, read_account: Callable[[str], Account | None], key: str) -> Account | None:
        now = time.monotonic()
        if (cached := self._accounts.get((read_account, key))) and now - cached[0] < USER_CACHE_TTL_SECONDS:
            return cached[1]
        if account := (await run_in_threadpool(read_account, key) if key.isprintable() else None):
            self._accounts[read_account, key] = now, account
        return account

    def _begin_attempt(self, request: Request, name: str) -> tuple[str, str]:
        attempt_key = (request.client.host if request.client else "", name[:200])
        self._check_rate_limit(attempt_key)
        return attempt_key

    def _check_rate_limit(self, attempt_key: tuple[str, str]) -> None:
        # Behind a proxy all clients may share an IP address, so its limit exempts users who have authenticated.
        is_address_blocked = (
            self._failure_counts.get(attempt_key[0], 0) >= MAX_FAILURES_PER_ADDRESS
            and attempt_key not in self._authenticated_clients
        )
        if is_address_blocked or self._failure_counts.get(attempt_key, 0) >= MAX_FAILURES_PER_USER:
            message = f"Too many failed attempts to sign in. Wait {LOCKOUT_SECONDS} seconds."
            raise HttpError(429, message, "UNAUTHORIZED", {"Retry-After": str(LOCKOUT_SECONDS)})

    def _record_attempt(self, attempt_key: tuple[str, str], account: Account | None) -> Account | None:
        self._check_rate_limit(attempt_key)  # check again, or concurrent attempts would exceed the limit
        if account:
            self._authenticated_clients[attempt_key] = True
        else:
            for key in (attempt_key, attempt_key[0]):
                self._failure_counts[key] = self._failure_counts.get(key, 0) + 1
        return account

    def _sign_text(self, text: str) -> str:
        return hmac.digest(self._secret, f"sign-in:{text}".encode(), "sha256").hex()[:32]


def _compare_constant_time(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(), expected.encode())


def _decode_credentials(credentials: bytes) -> str:
    try:
        return credentials.decode()
    except UnicodeDecodeError:  # Python's requests sends Latin-1
        return credentials.decode("latin-1")
