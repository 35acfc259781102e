"""Keep the finished steps of a long computation, so that the same call can resume after a kill."""

import hashlib
import json
import os
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from kfjax.storage import archive
from kfjax.storage.codec import Encoder

VERSION = "version"  # the entry of an identity that holds the revision of the computation
_KIND = "checkpoint"
_WRITING_SHARE = 0.1  # of the time, at most, goes to rewriting the file


def fingerprint(value: Any) -> str:
    """A checksum of anything that the saved format can hold."""
    encoder = Encoder()
    digest = hashlib.sha256(json.dumps(encoder.value(value), sort_keys=True).encode())
    for array in encoder.arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


class Checkpoint:
    """Replays the steps that the file holds, in order, and adds each new one to it.

    Args:
        path: The file, or None to keep nothing.
        identity: Gives what makes this computation the same, by name, such as its data and its model.
        writes: False in every process but one, where several share the file.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None,
        identity: Callable[[], dict[str, Any]],
        *,
        writes: bool = True,
    ) -> None:
        self.path, self.writes = None if path is None else Path(path).expanduser(), writes
        self.steps: list[Any] = []
        self.position, self.due, self.warned = 0, 0.0, False
        if self.path is None:
            return
        self.identity = {name: fingerprint(value) for name, value in identity().items()}
        if self.path.exists():
            self.steps = self._read(self.path)
        else:
            self._write()  # a folder that cannot be written to fails now, not after an hour

    @property
    def replaying(self) -> bool:
        """Whether the next step is a saved one."""
        return self.position < len(self.steps)

    def step(self, compute: Callable[[], Any]) -> Any:
        """The next step's result: the saved one, or else `compute()`, which must give plain values."""
        if self.path is None:
            return compute()
        if not self.replaying:
            self.steps.append(compute())
            if time.monotonic() >= self.due:
                self.write()
        self.position += 1
        return self.steps[self.position - 1]

    def write(self) -> None:
        """Bring the file up to date. A full disk leaves it as it was, and does not end the computation."""
        try:
            self._write()
        except OSError as error:
            if not self.warned:
                self.warned = True
                warnings.warn(
                    f"The checkpoint {self.path} could not be updated ({error}). It keeps what was saved "
                    "before, and the run goes on.",
                    stacklevel=2,
                )

    def _write(self) -> None:
        if self.path is not None and self.writes:
            began = time.monotonic()
            archive.write(self.path, _KIND, {"identity": self.identity, "steps": self.steps})
            self.due = began + (time.monotonic() - began) / _WRITING_SHARE

    def _read(self, path: Path) -> list[Any]:
        try:
            kind, record = archive.read(path)
        except ValueError as error:
            raise ValueError(f"{error} It was left as it is. Give the checkpoint another name.") from error
        if kind != _KIND:
            raise ValueError(f"{path} is a saved {kind}, not a checkpoint. Give the checkpoint another name.")
        if record["identity"].get(VERSION) != self.identity.get(VERSION):
            raise ValueError(
                f"The checkpoint {path} was written by another version of kfjax, whose steps this one cannot "
                "take up. It was left as it is. Finish the run with that version, or give a new file."
            )
        if changed := [
            name for name, value in self.identity.items() if record["identity"].get(name) != value
        ]:
            raise ValueError(
                f"The checkpoint {path} is from another run, which differs in its {' and '.join(changed)}. "
                "Repeat that call to resume it, or give a new file to start afresh."
            )
        return record["steps"]
