"""Service Bus, and the queues of training requests in it."""
