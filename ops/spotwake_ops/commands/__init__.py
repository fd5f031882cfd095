"""These modules declare the subcommands and their arguments."""
