"""OAuth2 for Microsoft 365 and Gmail: the authorization code flow with PKCE, and refreshing."""

import base64
import hashlib
import time
from collections.abc import Callable
from secrets import token_urlsafe
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec

from loops_agent.config.secrets import Secrets
from loops_agent.crawler.mail.settings import ImapSource
from loops_agent.errors import AgentError, SourceUnavailable
from loops_agent.home import Home
from loops_agent.net import bridge
from loops_agent.net.client import Client, RequestFailed, Response
from loops_agent.net.settings import Connection
from loops_agent.text import conceal

SPARE_SECONDS = 60
SIGN_IN = "Open the job in the browser and sign in again."
_access: dict[tuple[str, ...], tuple[str, float]] = {}  # tokens with their ends; only in memory


class Provider(NamedTuple):
    authorize_url: str
    token_url: str
    parameters: dict[str, str]


_PROVIDERS = {
    "microsoft": Provider(
        "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/authorize",
        "https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token",
        {"scope": "https://outlook.office.com/IMAP.AccessAsUser.All offline_access"},
    ),
    "google": Provider(
        "https://accounts.google.com/o/oauth2/v2/auth",
        "https://oauth2.googleapis.com/token",
        # Without the last two, Google gives a refresh token only the first time.
        {"scope": "https://mail.google.com/", "access_type": "offline", "prompt": "consent"},
    ),
}


class Attempt(NamedTuple):
    """A sign-in that has begun."""

    url: str
    state: str
    verifier: str
    redirect: str


class _Answer(msgspec.Struct):
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float = 300
    error: str = ""
    error_description: str = ""


class Tokens:
    """All calls block."""

    def __init__(self, settings: ImapSource, home: Home, secrets: Secrets) -> None:
        self._settings, self._home, self._secrets = settings, home, secrets
        self._provider = _PROVIDERS[settings.oauth]
        self._name = f"sign-in with {settings.oauth} as {settings.client_id}"
        self._key = (str(home.path), self._name, settings.secret_scope())

    def is_signed_in(self) -> bool:
        return self._secrets.is_stored(self._settings, self._name)

    def begin(self, redirect: str) -> Attempt:
        settings, state, verifier = self._settings, token_urlsafe(32), token_urlsafe(64)
        query = self._provider.parameters | {
            "response_type": "code",
            "client_id": settings.client_id,
            "redirect_uri": redirect,
            "login_hint": settings.username,
            "state": state,
            "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().strip("="),
            "code_challenge_method": "S256",
        }
        url = settings.authorize_url or self._provider.authorize_url.format(tenant=settings.tenant)
        return Attempt(f"{url}{'&' if '?' in url else '?'}{urlencode(query)}", state, verifier, redirect)

    def finish(self, attempt: Attempt, code: str) -> None:
        form = {"code": code, "redirect_uri": attempt.redirect, "code_verifier": attempt.verifier}
        answer = self._ask({"grant_type": "authorization_code", **form}, lambda: None)
        if not answer.refresh_token:
            raise AgentError("The provider gave no refresh token, so the sign-in would not last. Allow offline access.")
        self._keep(answer)

    def sign_out(self) -> None:
        _access.pop(self._key, None)
        self._secrets.store(self._settings, self._name, None)

    def access(self, renew: bool, check: Callable[[], object]) -> tuple[str, bool]:
        """A token, and whether it was fetched just now."""
        lock = self._home.lock("oauth")  # a provider may take each refresh token only once
        while not lock.acquire(timeout=0.2):
            check()
        try:
            token, end = _access.get(self._key, ("", 0))
            if not renew and time.time() < end:
                return token, False
            if (refresh := self._secrets.get(self._settings, self._name)) is None:
                raise AgentError(f"The account is not signed in. {SIGN_IN}")
            return self._keep(
                self._ask({"grant_type": "refresh_token", "refresh_token": refresh}, check), refresh
            ), True
        finally:
            lock.release()

    def _keep(self, answer: _Answer, before: str | None = None) -> str:
        conceal(answer.access_token)
        if answer.refresh_token and answer.refresh_token != before:
            self._secrets.store(self._settings, self._name, answer.refresh_token)
        _access[self._key] = answer.access_token, time.time() + answer.expires_in - SPARE_SECONDS
        return answer.access_token

    def _ask(self, form: dict[str, str], check: Callable[[], object]) -> _Answer:
        form["client_id"] = self._settings.client_id
        if secret := self._secrets.get(self._settings, "client_secret"):
            form["client_secret"] = secret
        try:
            response = bridge.wait(self._post(urlencode(form).encode()), check)
            answer = msgspec.json.decode(response.body, type=_Answer, strict=False)
        except RequestFailed as error:
            raise SourceUnavailable(f"The sign-in service is unavailable. {error}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            answer = _Answer()
        if response.status == 200 and answer.access_token:
            return answer
        if response.status not in (400, 401) or answer.error in ("", "temporarily_unavailable"):
            raise SourceUnavailable(f"The sign-in service gave no token (HTTP {response.status}).")
        words = f"{answer.error} {answer.error_description}".strip()[:300]
        if "refresh_token" in form and answer.error in ("invalid_grant", "interaction_required"):
            self.sign_out()  # so that it is not tried again and again
            raise AgentError(f"The sign-in has expired or was withdrawn ({words}). {SIGN_IN}")
        raise AgentError(f"The sign-in service refuses ({words}). Check the client ID and secret, and sign in again.")

    async def _post(self, body: bytes) -> Response:
        settings = self._settings
        url = settings.token_url or self._provider.token_url.format(tenant=settings.tenant)
        # A private authority is for the user's own servers, not for Microsoft's or Google's.
        connection = Connection(ca_file=settings.ca_file if settings.token_url else "", timeout=settings.timeout)
        client = Client(connection, self._home, bridge.reactor())
        try:
            headers = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
            return await client.request("POST", url, headers=headers, body=body, limit=2**20)
        finally:
            await client.close()
