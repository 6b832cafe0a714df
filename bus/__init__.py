"""Everything that touches Redis. Users go through `turnlog.sessions`."""
