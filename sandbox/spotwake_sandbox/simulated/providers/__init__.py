"""These stand-ins play the two Pulumi provider plugins."""
