"""These modules see one node through one attempt, from its claim to its recorded end."""
