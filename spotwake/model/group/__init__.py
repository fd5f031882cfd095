"""Every run is a group of one or more nodes. These modules gather its workers and end attempts."""
