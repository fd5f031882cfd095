"""These modules declare the Service Bus namespace, and the request queues in it."""
