"""These modules add up a platform's cost: its runs, its nodes' other time, and its fixed cost."""
