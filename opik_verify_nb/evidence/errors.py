"""The one error that users see."""


class VerifyError(Exception):
    """A fault in the input, the policy or the server, with one thing to do about it.

    The message reaches shared reports, so it never holds a key. Where it quotes the user's
    content (a cell, an item id), `redacted` says the same without the quotation.

    Attributes:
        code: A stable name for the kind of fault, such as `unreadable_source`.
        message: What was wrong and where, as a sentence.
        next_step: One action, as a sentence.
        redacted: The message as `redact=True` shows it.
    """

    def __init__(self, code: str, message: str, next_step: str, redacted: str | None = None):
        super().__init__(code, message, next_step, redacted)
        self.code = code
        self.message = message
        self.next_step = next_step
        self.redacted = redacted or message

    def __str__(self) -> str:
        return f"{self.message} {self.next_step}"
