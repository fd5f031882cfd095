"""These modules detect when the command's folders hold a whole save."""
