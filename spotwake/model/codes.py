"""Programs tell endings and warnings apart by these codes. Their texts are only for people.

docs/codes.md is generated from the comments here.
"""

from typing import Literal

EndingCode = Literal[
    # The node was evicted with a notice.
    "evicted",
    # The attempt made way for a handover between Spot and on-demand.
    "moved",
    # A worker stopped without notice.
    "worker-lost",
    # A worker lost the lock on its message, or another worker took the run over.
    "lock-lost",
    "replaced",
    # The nodes could not all restore the same checkpoint.
    "checkpoints-differ",
    # The run was cancelled.
    "cancelled",
    # The command exited with an error, or was killed. The reason has the end of the log. Add `||
    # true` to a line that may fail.
    "command-failed",
    # The command's program could not be started, or it names a `SPOTWAKE_` variable that does not
    # exist.
    "command-not-run",
    # The command sent SIGTERM to the worker, as `pkill python` does. End your own processes by
    # their ids.
    "worker-signalled",
    # The code or an input could not be fetched, or the `requirements` could not be installed.
    "fetch-failed",
    "install-failed",
    # One of the `secrets` could not be read.
    "secret-missing",
    # The run's files could not be stored or restored.
    "storage-failed",
    # The worker itself had a fault, and the log has the traceback. `spotwake retry` goes on from
    # the last checkpoint.
    "worker-failed",
    # The pod died of its own doing, as when it is killed for its memory.
    "pod-died",
    # The worker stopped the command just short of the queue's `memory` or `disk`. Files in
    # `/dev/shm` count as memory.
    "resource-limit",
    # A resume would have gone on differently, or `resume: auto` cannot resume the training.
    # The reason names the remedy.
    "resume-differs",
    # The run reached its `stall_timeout`, `max_runtime` or `max_cost`. `spotwake retry` goes on,
    # and renews the limit.
    "stalled",
    "max-runtime",
    "max-cost",
    # None of the run's GPUs worked for its `gpu_idle_timeout`.
    "gpu-idle",
    # The run reached its `max_unsaved_evictions`.
    "unsaved-evictions",
    # No worker can start in the run's own image.
    "image-unusable",
    # The run got only some of its `nodes` within `hold_nodes`, and gave them back.
    "nodes-unavailable",
    # A run that this one waited for did not succeed.
    "dependency-failed",
    # The run's message was dead-lettered, or its queue was removed.
    "message-lost",
    # The stack was destroyed, or its cluster deleted, before the run had finished.
    "platform-gone",
    # A worker could not read the run's message or record. If a later spotwake submitted it, upgrade
    # the stack and retry it.
    "unreadable",
    # An earlier release recorded the failure, and its text names no known cause.
    "unknown",
]
"""An ending code says why an attempt ended, or why a run is in its present state.

It is `code` in the run and in each attempt, beside the text in `reason`, and is `null` while an
attempt runs and after a success. The codes down to `cancelled` spend no retry. Those from
`unsaved-evictions` to `unreadable` occur only on the run.
"""

WarningCode = Literal[
    # The run has no checkpoint so far, so an eviction would lose its work.
    "nothing-saved",
    # An attempt's last save, or some of its last outputs, could not be stored.
    "save-lost",
    "output-lost",
    # A checkpoint takes longer to store than an eviction's notice lasts.
    "save-too-slow",
    # The nodes' saves do not fit together into a checkpoint.
    "saves-out-of-step",
    # An attempt started from nothing, since no earlier one left a checkpoint.
    "no-checkpoint",
    # A checkpoint was not used, because it was damaged or because attempts failed soon after
    # restoring it.
    "checkpoint-damaged",
    "checkpoint-passed-over",
    # The command did not read the save that was restored for it.
    "checkpoint-ignored",
    # An attempt succeeded with the very save that an interrupted one left.
    "checkpoint-unchanged",
    # The command emptied a restored log, whose rows are in a kept checkpoint.
    "log-begun-anew",
    # Training began at step 0, and not where `start_from` had got to.
    "training-restarted",
    # The restored save comes with a caveat, about the rows of a log or about what `start_from`
    # copied.
    "checkpoint-uncertain",
    # `resume: auto` would save this run, or it is set and found nothing to save.
    "resume-auto-advised",
    "resume-auto-unused",
    # A file in a save or in the outputs could not be stored.
    "file-not-stored",
    # The run has no outputs, or wrote nothing at a path in `outputs`.
    "outputs-missing",
    # A later attempt's file hides an earlier attempt's.
    "output-hidden",
    # Older checkpoints could not be deleted.
    "pruning-failed",
    # Part of the log, or some metrics, are not stored or not shown.
    "log-incomplete",
    "metrics-incomplete",
    # The installed packages could not be stored or used again, or differ from what was asked for.
    "packages",
    # Fetching the inputs or installing the `requirements` gave a warning.
    "preparation",
    # An earlier release ran the rest of a command after a line had failed.
    "command-line-failed",
    # A command that runs a shell script exited with 0 after a Python traceback.
    "possible-crash",
    # The helper or `resume: auto` gave a warning.
    "training-code",
    # Some of the run's GPUs were idle for 30 minutes while another worked.
    "gpu-unused",
    # The run was retried after its deadline, and so trains on Spot alone.
    "deadline-passed",
    # There are more warnings than the record keeps, and the log has the rest.
    "more-warnings",
    # An earlier release recorded the warning.
    "unknown",
]
"""A warning code says what a warning is about.

A run's `warnings` are texts, and its `coded_warnings` have a `code` and a `text` each. The record
keeps 20 warnings, and the log has them all.
"""
