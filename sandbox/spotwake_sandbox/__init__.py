"""The sandbox runs the platform on one machine, with real Pulumi, Kubernetes and Azurite.

Stand-ins play the other services.
"""
