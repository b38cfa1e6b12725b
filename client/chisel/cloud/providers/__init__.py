"""The services that rent GPUs."""
