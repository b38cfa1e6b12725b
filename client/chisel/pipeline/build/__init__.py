"""What a run's program is, and the steps that compile it or make its Python environment."""
