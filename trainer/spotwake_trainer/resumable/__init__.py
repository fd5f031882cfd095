"""What training code imports. It may use PyTorch, and none of the worker's libraries."""

from spotwake_trainer.resumable.loop import Resumable

__all__ = ["Resumable"]
