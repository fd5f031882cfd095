"""The subcommands, with their arguments."""
