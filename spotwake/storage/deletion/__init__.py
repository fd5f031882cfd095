"""Deleting runs, and the blobs that nothing else needs. docs/cleaning-up.md has the argument."""

from spotwake.storage.deletion.deleting import Deletion, expire

__all__ = ["Deletion", "expire"]
