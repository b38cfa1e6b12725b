"""Moved to pipeline/target_files.py."""

from chisel.pipeline.target_files import droplet_line, warnings

__all__ = ["droplet_line", "warnings"]
