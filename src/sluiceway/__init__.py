"""Sluiceway: a durable workflow runner for coding agents."""

from sluiceway.kernel.values import register_codec

__all__ = ["register_codec"]
