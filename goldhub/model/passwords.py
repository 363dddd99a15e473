"""Hashing of passwords and tokens."""

import hmac
import secrets
from hashlib import md5, scrypt, sha256

DIGEST_REALM = "public"  # MarkLogic's


def hash_password(password: str, salt: str | None = None) -> str:
    salt = salt or secrets.token_hex(16)
    key = scrypt(password.encode(), salt=salt.encode(), n=2**15, r=8, p=1, maxmem=64 << 20, dklen=32)
    return f"scrypt:{salt}:{key.hex()}"


def verify_password(password: str, stored_hash: str | None) -> bool:
    """Return whether `password` matches `stored_hash`.

    The duration is the same without a hash, so timing does not reveal which users exist.
    """
    return hmac.compare_digest(hash_password(password, stored_hash and stored_hash.split(":")[1]), stored_hash or "")


def compute_http_digest(*parts: str) -> str:
    """Return the RFC 2617 hash of `parts`. MarkLogic's Node client supports only MD5."""
    return md5(":".join(parts).encode(), usedforsecurity=False).hexdigest()


def hash_token(token: str) -> str:
    return sha256(token.encode()).hexdigest()
