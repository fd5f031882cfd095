"""These modules take a message from the queue, serve its run, and settle the message."""
