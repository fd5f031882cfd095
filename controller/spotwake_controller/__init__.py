"""The controller stays awake while no worker runs, and bounds what a GPU node can cost."""
