"""The program that a pod runs: it takes one request and sees it through one attempt."""

LOGGERS = ("spotwake", "spotwake_trainer")
"""What these log goes to the pod's output, to its events, and to the attempt's log."""
