"""One module per public operation: each checks its input, picks a backend and states its maths."""
