"""A job's life as the laptop sees it: prepared, planned, submitted, collected and judged."""
