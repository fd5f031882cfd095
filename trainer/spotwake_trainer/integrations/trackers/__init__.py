"""These modules make all attempts of a spotwake run log to the same W&B or MLflow run."""
