"""These modules delete runs, and then the blobs that no remaining run needs.

docs/cleaning-up.md explains why that is safe while other runs are submitted or retried.
"""

from spotwake.storage.deletion.deleting import Deletion, expire

__all__ = ["Deletion", "expire"]
