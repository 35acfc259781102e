"""Speed and memory against peers, as ratios from one run. See docs/benchmarks.md."""
