"""Rented machines: finding or creating one, and making sure that each one is deleted."""
