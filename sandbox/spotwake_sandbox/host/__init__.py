"""This package installs the sandbox's real programs and runs them on this machine."""
