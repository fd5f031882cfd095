"""These modules declare managed identities, and grant Azure roles to them and to people."""
