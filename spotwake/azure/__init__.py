"""These modules sign in to Azure, call its services, and handle their failures."""
