"""Programs that run as a step of a job, each in a process of its own."""
