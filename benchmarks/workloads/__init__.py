"""These are the scripts that the benchmarks run."""
