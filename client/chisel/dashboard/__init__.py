"""A local web server for the runs under one results root."""
