"""The folder in which compiled programs are kept from one process to the next.

It is JAX's own if one is set, or else `KFJAX_CACHE`, or else in the user's cache folder. It holds code and
shapes, and never anybody's data. An entry that cannot be read or written only costs a compilation.
"""

import contextlib
import hashlib
import os
import secrets
import zlib
from pathlib import Path

import platformdirs

_MOST_BYTES = 2**29
_SUFFIX = ".kfjax-program"


def folder() -> Path | None:
    """The folder, which then exists. None if `KFJAX_CACHE` is `off`, or if it cannot be made."""
    if os.environ.get("KFJAX_CACHE") == "off":
        return None
    of_jax = os.environ.get("JAX_COMPILATION_CACHE_DIR", "")
    stated = of_jax if of_jax and "://" not in of_jax else os.environ.get("KFJAX_CACHE")
    path = Path(stated or platformdirs.user_cache_path("kfjax") / "compiled")
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None
    return path


def key_of(*parts: bytes | str) -> str:
    digests = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def read(key: str) -> bytes | None:
    """The entry, or None if it is missing or fails zlib's checksum."""
    if (where := folder()) is None:
        return None
    path = where / f"{key}{_SUFFIX}"
    try:
        content = zlib.decompress(path.read_bytes())
        path.touch()
    except (OSError, zlib.error):
        return None
    return content


def write(key: str, content: bytes) -> None:
    """Store an entry in one step, and drop the least recently used ones if the folder has grown too large."""
    if (where := folder()) is None:
        return
    with contextlib.suppress(OSError):
        draft = where / f"{secrets.token_hex(8)}{_SUFFIX}"
        draft.write_bytes(zlib.compress(content, 1))
        draft.replace(where / f"{key}{_SUFFIX}")
        entries, total = [(path.stat(), path) for path in where.glob(f"*{_SUFFIX}")], 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            total += status.st_size
            if total > _MOST_BYTES:
                path.unlink()
