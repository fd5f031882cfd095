"""These modules declare audit logs, a budget, and an alert on dead-lettered messages."""
