"""Warnings and failures as records, so that no logic depends on their English text."""

from typing import Self

from chisel.model.codec import Json


class Message(str):
    """A warning or the message of a failure. As a string it is the whole text, which is what the Python API promises.

    `code` names the situation for code that has to react to it. `quote` is text from a log, which may hold secrets:
    it is masked in run.json and left out of reports. It is attached to `text` with `joiner`, and `advice` follows it.

    A plain string may stand wherever a Message does, if it quotes no log and nothing has to recognise it.
    Formatting a Message into another string loses these fields, so use `replace_parts` to build on one.
    """

    code: str | None
    text: str
    quote: str
    joiner: str
    advice: str

    def __new__(
        cls, text: str, code: str | None = None, *, quote: str = "", joiner: str = " ", advice: str = ""
    ) -> Self:
        opening = text.removesuffix(".") if joiner.startswith(":") else text
        whole = f"{opening}{joiner}{quote}" if quote else text
        message = super().__new__(cls, f"{whole} {advice}" if advice else whole)
        message.code, message.text, message.quote, message.joiner, message.advice = code, text, quote, joiner, advice
        return message

    @classmethod
    def of(cls, message: str) -> Self:
        return message if isinstance(message, cls) else cls(message)

    def replace_parts(self, **parts: str) -> Self:
        return type(self)(**{**vars(self), **parts})

    def to_json(self) -> Json:
        return dict(vars(self))

    @classmethod
    def from_json(cls, data: Json) -> Self:
        return cls(data["text"], data["code"], quote=data["quote"], joiner=data["joiner"], advice=data["advice"])


def code_of(message: str) -> str | None:
    return Message.of(message).code
