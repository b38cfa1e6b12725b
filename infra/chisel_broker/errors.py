"""What the broker refuses. Each refusal has a status for HTTP, and a code for programs."""

from chisel.errors import UsageError


class Refusal(UsageError):
    def __init__(self, http_status: int, code: str, message: str, hint: str, retry_s: int | None = None) -> None:
        super().__init__(message, hint)
        self.http_status, self.code, self.retry_s = http_status, code, retry_s
