"""These modules declare the GPU pools and their DaemonSets, and size the runs on their nodes."""
