"""Identities, and the roles that they and people are given."""
