"""This module deletes the runs and sweeps that a user has named by their ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from spotwake.client import sweeps
from spotwake.errors import SpotwakeError
from spotwake.model.fields.run_ids import check_run_id
from spotwake.model.formats.versions import LaterFormatError
from spotwake.parallel import many_at_once
from spotwake.storage.blobs import Blobs
from spotwake.storage.deletion import Deletion, deleting
from spotwake.storage.deletion.inventory import ListedRun
from spotwake.storage.records.runs import Runs, UnknownRunError, no_such_run


def delete(blobs: Blobs, ids: Sequence[str], dry_run: bool) -> Deletion:
    # Otherwise the controller would write the cancelled runs' records during the deletion.
    Runs(blobs).record_cancellations()
    choose = partial(_named, blobs, list(map(check_run_id, ids)))
    return deleting.preview(blobs, choose) if dry_run else deleting.delete(blobs, choose)


def _named(blobs: Blobs, ids: Sequence[str], items: Mapping[str, ListedRun]) -> list[ListedRun]:
    """Return the stored items that the ids name.

    Unlike other commands, `delete` also takes runs that are damaged, half deleted or never queued.
    """
    named: dict[str, ListedRun] = {}
    for given in ids:
        found = [items[given]] if given in items else _items_of_sweep(given, items)
        if not found:
            raise no_such_run(given)
        named |= {item.id: item for item in found}
    return many_at_once(partial(_without_a_false_state, blobs), named.values())


def _without_a_false_state(blobs: Blobs, item: ListedRun) -> ListedRun:
    """Clear the state of an unfinished run whose record is damaged, so that it can be deleted."""
    if item.state in ("queued", "running"):
        try:
            Runs(blobs).read(item.id, known={})
        except (UnknownRunError, LaterFormatError):
            pass
        except SpotwakeError:
            return replace(item, state=None)
    return item


def _items_of_sweep(given: str, items: Mapping[str, ListedRun]) -> list[ListedRun]:
    numbered = (item for item in items.values() if sweeps.is_numbered(item.id, given))
    return [each for each in numbered if each.is_deleted or each.sweep == given]
