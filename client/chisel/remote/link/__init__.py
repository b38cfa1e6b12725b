"""A byte pipe to the agent, over OpenSSH, paramiko or a local process, and the frames on it."""
