"""The programs that run ahead of the user's command, each in a process of its own."""
