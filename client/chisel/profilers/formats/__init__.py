"""What the readers of several profilers share: CSV tables, numbers, SQLite and size limits."""
