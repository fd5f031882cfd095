"""These modules track a run's messages in the Spot lane and in the on-demand lane."""
