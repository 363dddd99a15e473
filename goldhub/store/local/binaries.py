"""The PostgreSQL binaries: located by GOLDHUB_POSTGRES_BIN, or downloaded once from conda-forge."""

import os
import shutil
import stat
import sys
import tempfile
from pathlib import Path

from goldhub.common.errors import ServiceError
from goldhub.store.local.home import acquire_file_lock, is_root

POSTGRES_VERSION = 18


def is_world_traversable(directory: Path) -> bool:
    return all(path.stat().st_mode & stat.S_IXOTH for path in (directory, *directory.parents) if path.exists())


def get_bin_directory(home: Path) -> Path:
    """Return the directory that contains `postgres`, `initdb` and `pg_dump`, downloading them if necessary."""
    if configured_directory := os.environ.get("GOLDHUB_POSTGRES_BIN"):
        if not (Path(configured_directory) / "initdb").exists():
            raise ServiceError(f"GOLDHUB_POSTGRES_BIN: {configured_directory} does not hold PostgreSQL's `initdb`.")
        return Path(configured_directory).resolve()
    # As root, the server runs under another account, which must be able to access the binaries.
    parent = Path("/var/cache/goldhub") if is_root() and not is_world_traversable(home) else home
    prefix = parent / f"postgresql-{POSTGRES_VERSION}"
    with acquire_file_lock(parent, "download"):
        if not (prefix / "complete").exists():
            _download_postgres(prefix)
    return prefix / "bin"


def _download_postgres(prefix: Path) -> None:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    print(f"Fetching PostgreSQL {POSTGRES_VERSION} into {prefix} (once)...", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        # In a thread, because a notebook's own thread already has an event loop.
        with tempfile.TemporaryDirectory(dir=prefix.parent) as cache_directory, ThreadPoolExecutor(1) as executor:
            executor.submit(asyncio.run, _install_postgres(prefix, Path(cache_directory))).result()
    except Exception as error:  # rattler's exceptions have no common base class
        raise ServiceError(
            f"PostgreSQL could not be fetched from conda-forge: {error}\n"
            "Set GOLDHUB_POSTGRES_BIN to the folder of an installed `initdb`, "
            "or GOLDHUB_DATABASE_URL to a database of your own."
        ) from error
    for path in (prefix, *prefix.rglob("*")):  # regardless of umask: executable by others, but not writable
        if not path.is_symlink():
            path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)
    (prefix / "complete").touch()


async def _install_postgres(prefix: Path, cache_directory: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [f"postgresql {POSTGRES_VERSION}.*"],
        gateway=rattler.Gateway(cache_dir=cache_directory / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache_directory / "packages", show_progress=False)
