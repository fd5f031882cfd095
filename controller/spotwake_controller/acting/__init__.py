"""These modules carry out the policies' decisions on messages and records."""
