"""Code that only saves time. Removing it would change no result."""
