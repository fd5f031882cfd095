"""These modules tell the webhook of runs that have ended or will be late."""
