"""Users and their tokens."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from sqlmodel import col, delete, or_, select

from goldhub.common.errors import Conflict, NotFound
from goldhub.store.database import Transaction
from goldhub.store.tables.users import Account, Token

# use_nonce: counts can arrive in any order. The commit is asynchronous, so a request does not wait for the disk.
_USE_NONCE = """
insert into nonce as known
select %(nonce)s, int8multirange(int8range(%(count)s, %(count)s, '[]')), now()
where %(recent)s or exists (select from nonce where value = %(nonce)s)
on conflict (value) do update set counts = known.counts + excluded.counts, used = excluded.used
where not known.counts && excluded.counts
returning set_config('synchronous_commit', 'off', true)
"""


def add_account(tx: Transaction, account: Account) -> None:
    if find_account(tx, account.name):
        raise Conflict(f'There is already a user "{account.name}". Change it with `goldhub users set`.')
    tx.session.add(account)


def find_account(tx: Transaction, name: str) -> Account | None:
    return tx.session.get(Account, name)


def get_account(tx: Transaction, name: str) -> Account:
    if account := find_account(tx, name):
        return account
    raise NotFound(f'There is no user "{name}". See `goldhub users list`.')


def list_accounts(tx: Transaction) -> Sequence[Account]:
    return tx.session.exec(select(Account).order_by(Account.name)).all()


def remove_account(tx: Transaction, name: str) -> None:
    tx.session.delete(get_account(tx, name))


def add_token(tx: Transaction, token: Token) -> None:
    get_account(tx, token.account)
    tx.session.exec(delete(Token).where(col(Token.expires) < datetime.now(UTC)))
    tx.session.add(token)


def find_account_by_token(tx: Transaction, token_hash: str) -> Account | None:
    is_unexpired = or_(col(Token.expires).is_(None), col(Token.expires) > datetime.now(UTC))
    return tx.session.exec(select(Account).join(Token).where(Token.hash == token_hash, is_unexpired)).first()


def revoke_token(tx: Transaction, token_hash: str) -> None:
    tx.session.exec(delete(Token).where(col(Token.hash) == token_hash))


def revoke_all_tokens(tx: Transaction, name: str) -> int:
    return tx.session.exec(delete(Token).where(col(Token.account) == get_account(tx, name).name)).rowcount


def use_nonce(tx: Transaction, nonce: str, nonce_count: int, *, recent: bool) -> bool:
    """Record `nonce_count` and return False if it was already used. An unknown `nonce` is accepted only if `recent`."""
    return bool(tx.fetch_prepared(_USE_NONCE, nonce=nonce, count=nonce_count, recent=recent))


def delete_idle_nonces(tx: Transaction, max_idle_time: timedelta) -> None:
    tx.execute("delete from nonce where used < now() - %(idle)s", idle=max_idle_time)


def get_hub_secret(tx: Transaction) -> str:
    return tx.fetch_value("select value from setting where name = 'secret'")
