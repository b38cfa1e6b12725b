"""AMD's rocprofv3: the steps that run it, and the readers of its CSV files and its database."""
