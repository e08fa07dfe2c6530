"""The error of a saved file that needs some of the user's code back."""


class NotStoredError(ValueError):
    """It carries the facts, so that a job or a command can say how to pass the code there.

    Attributes:
        what: what the file lacks, and why.
        argument: the keyword that takes it.
        example: what to pass.
    """

    def __init__(self, what: str, argument: str, example: str) -> None:
        super().__init__(what, argument, example)
        self.what, self.argument, self.example = what, argument, example

    def with_advice(self, how: str) -> str:
        return f"{self.what}, so it was not stored. Pass it back: {how}"

    def __str__(self) -> str:
        return self.with_advice(f"load(path, {self.argument}={self.example})")
