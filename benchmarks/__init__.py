"""Speed and memory against peers, as ratios from one run. See docs/benchmarks.md."""

import os

os.environ["KFJAX_CACHE"] = "off"  # so that a first call compiles. Child processes inherit it.
