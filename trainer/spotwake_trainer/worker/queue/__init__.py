"""From a message in the queue to an attempt, and back to the message's settlement."""
