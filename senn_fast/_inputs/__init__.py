"""The public edge: users' arrays and options are checked here, once."""
