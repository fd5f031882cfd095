"""These modules delete runs, and then the blobs that no remaining run needs.

One conditional write puts a tombstone in a record's place, so a `retry` at the same moment either
wins or finds no run. The files then go by mark and sweep. A deletion lists the shared blobs with
their ETags, reads every remaining run's request to mark what that names, and deletes each unmarked
blob on the condition that its ETag is unchanged.

`submit` stores its request first, and then gives a new ETag to every shared blob that it needs. So
a deletion either finds that request or fails its condition. Age never makes a blob garbage: it only
spares for a day what no run has named, which may be an upload in progress.

A deletion's memory grows with the number of uploaded pieces, and not of files. That matters because
retention runs in the controller, which has 512 MiB.
"""

from spotwake.storage.deletion.deleting import Deletion, expire

__all__ = ["Deletion", "expire"]
