"""The searches for a change that makes a label win. Each is one file, written in torch."""
