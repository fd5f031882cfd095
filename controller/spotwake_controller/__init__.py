"""The controller always runs. It schedules runs, and stops paying for GPU nodes that do no work."""
