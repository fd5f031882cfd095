"""These modules follow runs, and say what each is doing or waiting for."""
