"""The worker is the program that a pod runs. It takes one message, and trains its run."""

LOGGERS = ("spotwake", "spotwake_trainer")
"""These loggers write to the pod's output, to its events, and to the attempt's log."""
