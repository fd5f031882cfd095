"""These modules define what spotwake keeps in Blob Storage, and in which order it writes."""
