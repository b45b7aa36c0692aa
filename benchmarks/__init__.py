"""One script for each claim in docs/results.md. Run them as `python -m benchmarks.NAME`."""
