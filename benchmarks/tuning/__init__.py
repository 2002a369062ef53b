"""The parts of the search benchmark, `benchmarks/search.py`."""
