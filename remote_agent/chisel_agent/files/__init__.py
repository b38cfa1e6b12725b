"""Files on the target: the workspace, uploaded content, caches, and what is sent back."""
