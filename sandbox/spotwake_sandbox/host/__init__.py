"""The real programs that the sandbox installs and runs on this machine."""
