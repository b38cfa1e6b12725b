"""Runs a job behind a launcher, such as Slurm or a container."""
