"""Why a label is in a set, or is not: evidence, witnesses, and their words."""
