"""The saved format: a zip file of JSON and NumPy arrays, which any language can open.

    manifest.json   {"format": "kfjax", "version": 2, "kfjax": "0.1.0", "kind": "fit", "record": {...},
                     "checksum": "..."}
    arrays/0.npy    one member for each array, in NumPy's own format and never pickled
    arrays/1.npy

`version` is that of the container, and `kfjax` that of the package that wrote it. `record` is strict JSON.
What JSON lacks is an object whose key `"$"` says what it stands for, such as
`{"$": "float", "value": "nan"}` or `{"$": "array", "member": "arrays/0.npy"}`; `kfjax.storage.codec` lists
them all. Loading builds only those types: it never imports or evaluates anything that the file names.

`checksum` shows whether the file was edited. It is the SHA-256 of the JSON of the manifest's other entries
and each array's CRC-32. Version 1 has none, and `kfjax.migration` says how its records differ.
"""

import hashlib
import importlib.metadata
import io
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from kfjax.storage.atomic import replacing
from kfjax.storage.codec import Decoder, Encoder

FORMAT = "kfjax"
VERSION = 2
_MANIFEST = "manifest.json"
_ARRAY = r"arrays/\d+\.npy"


def write(path: str | os.PathLike[str], kind: str, record: dict[str, Any]) -> None:
    """Save `record`, a nest of JSON values, tuples, arrays and data frames. A failure changes no file."""
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "kfjax": _package_version(),
        "kind": kind,
        "record": encoder.value(record),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for name, array in encoder.arrays.items():
            with zipped.open(name, "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
        manifest["checksum"] = _checksum(manifest, zipped)
        zipped.writestr(_MANIFEST, json.dumps(manifest, allow_nan=False))


def read(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any]]:
    """The kind and the record that `write` saved. Raises `ValueError` for any other file."""
    kind, record, _ = read_with_version(path)
    return kind, record


def read_with_version(path: str | os.PathLike[str]) -> tuple[str, dict[str, Any], int]:
    """Like `read`, with the version of the format that the record is in."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with zipfile.ZipFile(file) as zipped:
                manifest = json.loads(zipped.read(_MANIFEST))
                if manifest["format"] != FORMAT:
                    raise ValueError("another program's manifest")
                if manifest["version"] <= VERSION:
                    record = Decoder(lambda name: _array(zipped, name)).value(manifest["record"])
                    unsigned = manifest["version"] == 1 and "checksum" not in manifest
                    if not unsigned and manifest.get("checksum") != _checksum(manifest, zipped):
                        raise ValueError("it was edited after it was saved")
                    return str(manifest["kind"]), dict(record), manifest["version"]
        except Exception as error:  # damage can make zipfile, NumPy or pandas raise nearly anything
            raise ValueError(
                f"{path} is not a result saved by kfjax, or it is truncated or damaged ({error})."
            ) from error
    raise ValueError(
        f"{path} was saved by a newer kfjax ({manifest.get('kfjax')}) in format version "
        f"{manifest['version']}, and this one reads up to version {VERSION}. Upgrade kfjax to load it."
    )


def _checksum(manifest: dict[str, Any], zipped: zipfile.ZipFile) -> str:
    entries = {name: value for name, value in manifest.items() if name != "checksum"}
    arrays = {each.filename: each.CRC for each in zipped.infolist() if re.match(_ARRAY, each.filename)}
    return hashlib.sha256(json.dumps([entries, sorted(arrays.items())]).encode()).hexdigest()


def _array(zipped: zipfile.ZipFile, name: str) -> np.ndarray:
    # Reading the whole member verifies its checksum before any of it is parsed.
    return np.lib.format.read_array(io.BytesIO(zipped.read(name)), allow_pickle=False)


def _package_version() -> str:
    try:
        return importlib.metadata.version("kfjax")
    except importlib.metadata.PackageNotFoundError:  # run from a checkout
        return "unknown"
