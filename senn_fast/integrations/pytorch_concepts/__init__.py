"""Reads the models of pytorch-concepts that predict a task from concepts."""

from senn_fast._core.extras import needs_extra

with needs_extra("pytorch-concepts"):
    from senn_fast.integrations.pytorch_concepts._collect import Collected, collect

__all__ = ["Collected", "collect"]
