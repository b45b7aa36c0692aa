"""How long work tells its caller what it is doing."""


class Progress:
    """Ignores every event. Subclass it to show them."""

    def note(self, message: str) -> None:
        """Something that the user should know, such as an assumption."""

    def stage(self, name: str, total: int | None = None) -> None:
        """A stage of ``total`` steps begins, and the one before it has ended."""

    def advance(self, detail: str = "") -> None:
        """One step of the current stage has ended."""
