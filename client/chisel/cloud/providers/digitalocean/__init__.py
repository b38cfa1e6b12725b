"""DigitalOcean itself: its API, sizes, tags and tokens. Nothing here keeps state on the laptop."""
