"""What suggests changes to a kernel: a model, a user's command, or a tuner."""
