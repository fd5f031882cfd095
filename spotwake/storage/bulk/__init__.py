"""Moving large snapshots at the speed of the network. docs/performance.md has the reasons."""
