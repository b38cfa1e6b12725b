"""Reaching a target: its settings, its launcher, the SSH link and the file sync."""
