"""`make bench` runs these benchmarks, which compare spotwake with baselines from the same run."""
