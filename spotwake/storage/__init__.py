"""What spotwake keeps in Blob Storage, and the order in which it is written."""
