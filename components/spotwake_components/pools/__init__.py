"""The GPU pools, their device plugin, and what fits on their nodes."""
