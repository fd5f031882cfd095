"""These modules check that a save belongs to this training, and that the resume is exact."""
