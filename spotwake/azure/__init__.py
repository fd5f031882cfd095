"""Signing in to Azure, calling its services, and dealing with their failures."""
