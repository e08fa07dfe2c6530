"""An error about one row, which a caller that reads files can place in its file."""


class RowError(ValueError):
    """Its message is ``before``, the row's number, and ``after``."""

    def __init__(self, argument: str, before: str, row: int, after: str) -> None:
        super().__init__(argument, before, row, after)
        self.argument, self.row = argument, int(row)

    def at(self, row: int) -> str:
        return f"{self.args[1]}{row}{self.args[3]}"

    def __str__(self) -> str:
        return self.at(self.row)
