"""Record the pinned values again, after a change that is meant to move them.

    python tests/pinned/record.py tests/pinned/test_fits.py -k shared

The arguments are pytest's; with none, everything is recorded. To record from another checkout of kfjax, put
it on `PYTHONPATH`. Each test file's values are in `values/`, one pin to a line.
"""

import os
import sys
from pathlib import Path

import pytest

import kfjax as kf  # before pytest puts this checkout first on the path

if __name__ == "__main__":
    print("Recording from", Path(kf.__file__).parent)
    os.environ["KFJAX_RECORD"] = "1"
    sys.exit(pytest.main(["-m", "", *(sys.argv[1:] or [str(Path(__file__).parent)])]))
