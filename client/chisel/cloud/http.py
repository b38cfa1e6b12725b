"""Requests to the API: what may be repeated, what its refusals mean, and its clock.

DigitalOcean's own clients are not used. One repeats a create after a 500, and the other
silently cuts a listing short at a 429.
"""

import collections
import contextlib
import itertools
import time
from email.utils import parsedate_to_datetime

import httpx

from chisel.cloud.token import Token
from chisel.errors import TargetError, UsageError
from chisel.model.codec import Json, iso
from chisel.model.safe_url import is_loopback

_ATTEMPTS = 5
_LONGEST_WAIT_S = 70  # the burst limit is by the minute; the hourly one is not worth waiting for
_KEPT_ANSWERS = 400  # a boot of 15 minutes asks about 300 times
_MOST_PAGES = 500
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)
_UNTRUSTED = "If its certificate is from a private authority, name that authority's file in SSL_CERT_FILE."
_LATER = "Try again later; status.digitalocean.com lists outages."


class Refused(TargetError):
    """The API understood, and did nothing."""

    def __init__(self, code: int, said: str) -> None:
        super().__init__(f"DigitalOcean refused ({code}): {said}", "Correct what it names, or ask its support.")
        self.code, self.said = code, said


class Unanswered(TargetError):
    """The request may or may not have taken effect."""


class TokenRefused(UsageError):
    pass


class ScopeMissing(TokenRefused):
    pass


class Transport:
    """Its defaults are DigitalOcean's. Another provider overrides how answers are read, as the broker's does."""

    _version = "v2"

    def __init__(self, url: str, token: Token, pause_s: float) -> None:
        self.url, self._token, self._pause_s = url, token, pause_s
        self.answers: collections.deque[str] = collections.deque(maxlen=_KEPT_ANSWERS)  # for a failed boot's folder
        self.skew_s = 0.0  # the API's clock less ours
        headers = {"Authorization": f"Bearer {token.value}", "User-Agent": "chisel"}
        is_remote = not is_loopback(url)
        try:
            # Loading the certificates takes 20 ms, and plain HTTP to loopback needs neither them nor a proxy.
            verify = url.startswith("https:") and httpx.create_ssl_context()
            self._client = httpx.Client(headers=headers, timeout=30, trust_env=is_remote, verify=verify)
        except (ImportError, ValueError, OSError, httpx.InvalidURL) as error:
            hint = "Check HTTPS_PROXY, ALL_PROXY and SSL_CERT_FILE."
            raise UsageError(f"Cannot set up a connection to {url}: {error}", hint) from error

    def call(self, method: str, path: str, scope: str, body: Json | None = None, *, once: bool = False) -> Json:
        """With `once`, a request is sent again only if it surely had no effect."""
        doubt = None
        for attempt in itertools.count(1):
            pause_s = self._pause_s * 2 ** (attempt - 1)
            failure: TargetError
            try:
                answer = self._client.request(method, f"{self.url}/{self._version}/{path}", json=body)
            except httpx.HTTPError as error:
                kind = TargetError if isinstance(error, _NEVER_SENT) else Unanswered
                reason = self._scrubbed(str(error) or type(error).__name__)
                hint = _UNTRUSTED if "CERTIFICATE_VERIFY_FAILED" in reason else "Check your network, and try again."
                self._keep(method, path, reason)
                failure = kind(f"No answer from {self.url}: {reason}.", hint)
            else:
                self._keep(method, path, f"{answer.status_code} {answer.text[:4000]}")
                self._read_clock(answer)
                if answer.status_code == 429:
                    pause_s = max(pause_s, self._wait_s(answer))
                    failure = self._rate_limited(answer, pause_s)
                elif answer.status_code >= 500 or answer.status_code == 408:
                    failure = self._failed(answer)
                else:
                    return self._read(answer, scope)
            doubt = failure if isinstance(failure, Unanswered) else doubt  # a later refusal does not remove it
            if attempt == _ATTEMPTS or pause_s > _LONGEST_WAIT_S or (once and doubt):
                break
            time.sleep(pause_s)
        raise doubt or failure

    def _keep(self, method: str, path: str, answer: str) -> None:
        self.answers.append(f"{iso(time.time())} {method} {path}: {self._scrubbed(answer)}\n")

    def _rate_limited(self, answer: httpx.Response, wait_s: float) -> TargetError:
        hint = f"Try again in {max(1, round(wait_s / 60))} min."
        return TargetError("This token has used up DigitalOcean's rate limit.", hint)

    def _failed(self, answer: httpx.Response) -> Unanswered:
        return Unanswered(f"DigitalOcean failed ({answer.status_code}): {self._said(answer)}", _LATER)

    def listing(self, key: str, scope: str, query: str = "") -> list[Json]:
        """Returns every item or raises. Items are counted, since one can slip between pages when another is deleted."""
        for _ in range(_ATTEMPTS):
            items: list[Json] = []
            totals = set()
            for page in range(1, _MOST_PAGES):
                # The next page's link is not followed, since it could send the token to another host.
                data = self.call("GET", f"{key}?per_page=200&page={page}{query and '&'}{query}", scope)
                items += data[key] or []
                totals.add((data.get("meta") or {}).get("total"))
                if not ((data.get("links") or {}).get("pages") or {}).get("next"):
                    break
            if len(totals) == 1 and (totals.pop() or 0) <= len(items):
                return items
            time.sleep(self._pause_s)
        raise TargetError(f"DigitalOcean's list of {key} keeps coming back incomplete.", _LATER)

    def _read(self, answer: httpx.Response, scope: str) -> Json:
        code, source = answer.status_code, self._token.source
        if code == 401:
            hint = "It is mistyped, expired or revoked. Make a new one, and give it to `chisel configure`."
            raise TokenRefused(f"{self.url} refused the token from {source}.", hint)
        if code == 403:
            message = f"The token from {source} is not allowed to do this: {self._said(answer)}"
            raise ScopeMissing(message, f"Make a token that also has the scope {scope}, and run `chisel configure`.")
        if 300 <= code < 400:
            message = f"{self.url} redirects to {answer.headers.get('location')}, and tokens do not follow redirects."
            raise UsageError(self._scrubbed(message), "If you trust that host, put it in DIGITALOCEAN_API_URL.")
        if code >= 400:
            raise Refused(code, self._said(answer))
        with contextlib.suppress(ValueError):
            if isinstance(data := {} if code == 204 else answer.json(), dict):
                return data
        raise Unanswered(f"{self.url} does not answer as DigitalOcean's API does.", "Check DIGITALOCEAN_API_URL.")

    def _said(self, answer: httpx.Response) -> str:
        try:
            data = answer.json()
            said = str(data.get("message") or data["error"])
        except (ValueError, LookupError, AttributeError):
            said = answer.reason_phrase or "no reason given"
        return self._scrubbed(said)[:500]

    def _scrubbed(self, text: str) -> str:
        # A value too short to be a real token is left alone, since replacing it would only garble the text.
        return text.replace(self._token.value, "[token]") if len(self._token.value) > 7 else text

    def _read_clock(self, answer: httpx.Response) -> None:
        with contextlib.suppress(KeyError, ValueError):
            skew_s = parsedate_to_datetime(answer.headers["date"]).timestamp() - time.time()
            self.skew_s = skew_s if abs(skew_s) > 2 else 0.0  # the header has whole seconds

    def _wait_s(self, answer: httpx.Response) -> float:
        with contextlib.suppress(KeyError, ValueError):
            if "retry-after" in answer.headers:
                return int(answer.headers["retry-after"])
            return int(answer.headers["ratelimit-reset"]) - (time.time() + self.skew_s)
        return 0.0
