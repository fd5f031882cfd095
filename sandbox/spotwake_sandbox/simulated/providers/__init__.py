"""Stand-ins for the two Pulumi provider plugins."""
