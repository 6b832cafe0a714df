"""Everything that touches SQL. Users go through `turnlog.sessions`."""
