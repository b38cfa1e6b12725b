"""A broker as its users see it: the login, and its API. Nothing here keeps state on the laptop."""
