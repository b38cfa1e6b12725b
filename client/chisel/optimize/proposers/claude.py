"""Proposals from Claude, through Anthropic's SDK. The key stays on the laptop."""

import os
from dataclasses import replace
from typing import TYPE_CHECKING

from chisel.errors import TargetError, UsageError
from chisel.model.safe_url import safe_url
from chisel.optimize.proposers.base import Brief, Proposal, from_reply

if TYPE_CHECKING:
    from anthropic.types import Message

DEFAULT_MODEL = "claude-sonnet-5-6"
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_MOST_TOKENS = 20_000  # the SDK insists on streaming a little above this
_RETRIES = 6  # the SDK waits as long as a rate limit says, or else ever longer
_BRIEFLY = "\n\nYour last answer ran past the length limit. Think less, explain nothing, and keep the file short."
_OTHERWISE = "Or search without a model: --tune NAME=V1,V2 or --proposer COMMAND."
_RESUME = "Run the same command again to go on."


class Claude:
    writes_code = True

    def __init__(self, model: str | None) -> None:
        self.name = model or DEFAULT_MODEL
        self._key = os.environ.get(KEYS[0], "").strip()
        if not (self._key.isascii() and self._key.isprintable() and self._key):
            raise UsageError(f"{KEYS[0]} is not set to a key.", f"Set it. {_OTHERWISE}")
        url = os.environ.get("ANTHROPIC_BASE_URL", "").strip()
        url = url and safe_url(url, "ANTHROPIC_BASE_URL", "Give an https address, or unset it.")
        try:
            import anthropic
        except ImportError as error:
            hint = f'In chisel\'s source folder, run `pip install ".[optimize]"`. {_OTHERWISE}'
            raise UsageError(f"Claude's proposals need Anthropic's SDK: {error}.", hint) from error
        self._client = anthropic.Anthropic(api_key=self._key, base_url=url or None, max_retries=_RETRIES)

    def propose(self, brief: Brief) -> Proposal:
        prompt = brief.prompt().encode(errors="replace").decode()  # it may quote a name that is not UTF-8
        answers = [self._ask(brief.instructions, prompt)]
        if answers[0].stop_reason == "max_tokens":
            answers.append(self._ask(brief.instructions, prompt + _BRIEFLY))
        last = answers[-1]
        reply = "".join(block.text for block in last.content if block.type == "text")
        proposal = from_reply(reply)
        # A truncated reply is refused, since half a file can be valid Python.
        if last.stop_reason in ("max_tokens", "model_context_window_exceeded"):
            proposal = replace(proposal, source=None, problem="The reply was cut off at the length limit.")
        elif last.stop_reason == "refusal":
            proposal = replace(proposal, source=None, problem="The model refused.")
        used = [answer.usage for answer in answers]
        read = (
            count
            for one in used
            for count in (one.input_tokens, one.cache_creation_input_tokens, one.cache_read_input_tokens)
        )
        return replace(
            proposal, input_tokens=sum(filter(None, read)), output_tokens=sum(one.output_tokens for one in used)
        )

    def _ask(self, instructions: str, prompt: str) -> "Message":
        import anthropic

        try:
            answer = self._client.messages.create(
                model=self.name,
                max_tokens=_MOST_TOKENS,
                system=[{"type": "text", "text": instructions, "cache_control": {"type": "ephemeral"}}],
                messages=[{"role": "user", "content": prompt}],
            )
        except anthropic.APIStatusError as error:
            raise self._refusal(error.status_code, error.body) from error
        except (anthropic.APIError, ValueError) as error:
            raise TargetError(f"No usable answer from {self._client.base_url}: {error}", _RESUME) from error
        if not all(getattr(answer, part, None) is not None for part in ("content", "usage")):
            raise TargetError(
                f"{self._client.base_url} does not answer as the Messages API does.", "Check ANTHROPIC_BASE_URL."
            )
        return answer

    def _refusal(self, code: int, body: object) -> UsageError | TargetError:
        inner = body.get("error") if isinstance(body, dict) else None
        said = str(inner.get("message") if isinstance(inner, dict) else "no reason given")
        message = f"The model's API refused ({code}): {said.replace(self._key, '[key]')[:300]}"
        if code in (408, 409, 429) or code >= 500:
            return TargetError(f"{message} It was asked {_RETRIES + 1} times.", f"Wait a while. {_RESUME}")
        step = {401: f"Check {KEYS[0]}.", 403: f"Check {KEYS[0]}.", 404: f"Check --model, which is {self.name}."}
        return UsageError(message, f"{step.get(code, 'Correct what it names.')} {_RESUME}")
