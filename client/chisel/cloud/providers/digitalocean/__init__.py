"""The DigitalOcean provider: its account, API, tokens and create request."""
