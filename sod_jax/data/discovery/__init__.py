"""Finding a dataset's files, giving each a role, and pairing them into examples and splits."""
