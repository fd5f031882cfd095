"""These modules report an attempt's progress, warnings, log and metrics."""
