"""Presents runs to people: sections, their printers, the Perfetto trace and the dashboard."""
