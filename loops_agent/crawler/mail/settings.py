"""Settings of the `imap` and `mailbox` sources."""

import os
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, cast
from urllib.parse import quote

from loops_agent.config import units
from loops_agent.config.model import Source
from loops_agent.config.settings import PasswordCommand, PasswordVariable, about
from loops_agent.errors import ConfigError
from loops_agent.home import Home
from loops_agent.net.settings import Remote, check_url, is_loopback
from loops_agent.registry import resolve

if TYPE_CHECKING:
    from loops_agent.config.secrets import Secrets
    from loops_agent.crawler.mail.box import Store

_PATTERNS = "* stands for any text, and a leading ! leaves out."


def midnight(day: str) -> float:
    """The start of *day*, in this computer's time zone."""
    try:
        return datetime.strptime(day.strip(), "%Y-%m-%d").timestamp()
    except (ValueError, OverflowError, OSError):
        raise ValueError(f"“{day}” is not a date such as 2024-12-31.") from None


def _check_person(pattern: str) -> None:
    if re.search(r"@[^\s,;]*[\s,;]+[^\s,;]*@", pattern):
        raise ValueError(f"“{pattern}” looks like several addresses. Give each by itself.")


def _check_host(host: str) -> None:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9A-Fa-f]*:[0-9A-Fa-f]*:[0-9A-Fa-f:.]*", host):
        raise ValueError("Give the server's name alone, such as mail.example.org. The port has a setting of its own.")


def _check_line(text: str) -> None:
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("It has a control character. Put a Windows path or name in single quotes: 'C:\\mail'.")


def _folders(run: Any, source: "MailSource | None") -> list[str]:
    if source is None:
        return []
    store = source.store(run)
    try:
        return sorted({re.sub(r"^!|[*?]", r"\\\g<0>", box.folder) for box in store.boxes() if box.folder})
    finally:
        store.close()


def _stores(run: Any, source: Any) -> list[str]:
    from loops_agent.crawler.mail.local.usual import stores_on_this_computer

    return stores_on_this_computer()


class MailSource(Source, kw_only=True, frozen=True):
    """What all sources of mail share."""

    folders: Annotated[
        list[str],
        about(
            "Mail folders",
            f"By default all but junk, trash and drafts. {_PATTERNS}",
            example="Projects/*",
            suggest=_folders,
        ),
    ] = []
    sender: Annotated[
        list[str], about("Sender", f"Addresses or names. {_PATTERNS}", check=_check_person, example="*@example.org")
    ] = []
    receiver: Annotated[
        list[str], about("Receiver", "In To, Cc or Bcc; written like senders.", advanced=True, check=_check_person)
    ] = []
    subject: Annotated[list[str], about("Subject", f"Text that it contains. {_PATTERNS}", example="invoice")] = []
    since: Annotated[str, about("Sent on or after", advanced=True, check=midnight, example="2024-01-01")] = ""
    before: Annotated[str, about("Sent before", advanced=True, check=midnight, example="2025-01-01")] = ""
    max_age: Annotated[str, about("Sent within", advanced=True, check=units.duration, example="30 days")] = ""
    min_size: Annotated[str, about("Smallest size", advanced=True, check=units.size, example="1 kB")] = ""
    max_size: Annotated[str, about("Largest size", advanced=True, check=units.size, example="25 MB")] = ""
    content: Annotated[
        Literal["both", "html", "plain"],
        about("Text to keep", "Where a mail has its text both as HTML and plain.", advanced=True),
    ] = "both"
    attachments: Annotated[
        Literal["keep", "separate", "ignore"],
        about("Attachments", "“separate” also delivers each as a document of its own; “ignore” leaves them out."),
    ] = "keep"

    icon: ClassVar[str] = "mail"

    def check(self) -> None:
        if self.since and self.before and midnight(self.since) >= midnight(self.before):
            raise ConfigError({"before": "It must be later than “since”, or no mail can pass."})
        if self.min_size and self.max_size and units.size(self.min_size) > units.size(self.max_size):
            raise ConfigError({"max_size": "It is below the smallest size, so no mail can pass."})

    def store(self, run: Any) -> "Store":
        raise NotImplementedError

    def crawler(self, run: Any) -> Any:
        return resolve("crawler.mail.crawler:MailCrawler")(self, run)


class ImapSource(MailSource, kw_only=True, frozen=True):
    """The mail in an account on a server. Nothing there is changed or marked as read."""

    label = "Mail account (IMAP)"

    host: Annotated[str, about("Server", check=_check_host, example="mail.example.org", min_length=1)]
    username: Annotated[str, about("User name", check=_check_line, min_length=1)]
    password_env: PasswordVariable = ""
    password_command: PasswordCommand = ""
    security: Annotated[Literal["tls", "starttls", "none"], about("Encryption", advanced=True)] = "tls"
    port: Annotated[int, about("Port", "0 means 993 for tls, else 143.", advanced=True, ge=0, le=65535)] = 0
    oauth: Annotated[
        Literal["none", "microsoft", "google"],
        about("Sign in with OAuth2", "Instead of a password. Save the job, then choose “Sign in” on its page."),
    ] = "none"
    client_id: Annotated[str, about("OAuth2 client ID", "Of the app that you have registered with the provider.")] = ""
    client_secret_env: Annotated[
        str, about("Client secret variable", "Google issues one; Microsoft does not.", advanced=True, widget="secret")
    ] = ""
    tenant: Annotated[str, about("Microsoft tenant", advanced=True, pattern=r"^[\w.-]+\Z")] = "common"
    authorize_url: Annotated[
        str, about("OAuth2 sign-in address", "By default the provider's.", advanced=True, check=check_url)
    ] = ""
    token_url: Annotated[
        str, about("OAuth2 token address", "By default the provider's.", advanced=True, check=check_url)
    ] = ""
    ca_file: Annotated[
        str,
        about("Certificate authority", "A PEM file to trust instead of the system's.", advanced=True, widget="file"),
    ] = ""
    timeout: Annotated[int, about("Time-out", "Seconds without an answer.", advanced=True, ge=1, le=3600)] = 60
    allow_insecure: Annotated[
        bool, about("Allow an unencrypted password", "Others on the network could read it.", advanced=True)
    ] = False

    @property
    def address(self) -> tuple[str, int]:
        return self.host.lower(), self.port or (993 if self.security == "tls" else 143)

    @property
    def account(self) -> str:
        return self.username if "@" in self.username else f"{self.username}@{self.host.lower()}"

    def check(self) -> None:
        super().check()
        if self.security == "none" and not self.allow_insecure and not is_loopback(self.host):
            advice = "Use “tls” or “starttls”, or set allow_insecure = true."
            raise ConfigError({"security": f"The password would cross the network unencrypted. {advice}"})
        if self.oauth != "none" and not self.client_id:
            raise ConfigError({"client_id": "OAuth2 needs the client ID of an app that you have registered."})
        for key in ("authorize_url", "token_url"):
            Remote(allow_insecure=self.allow_insecure).check_encrypted(getattr(self, key), key)

    def summary(self) -> str:
        return self.account

    def secret_scope(self) -> str:
        return "imap://{}@{}:{}".format(quote(self.username, safe=""), *self.address) + (
            f" through {self.token_url}" if self.token_url else ""
        )

    def links(self, name: str) -> dict[str, str]:
        return {} if self.oauth == "none" else {"Sign in": f"/mail/{quote(name, safe='')}/sign-in"}

    def store(self, run: Any) -> "Store":
        return cast("Store", resolve("crawler.mail.imap.account:Account")(self, run))

    def watch(
        self, home: Home, secrets: "Secrets", changed: Callable[[Iterable[str] | None], None]
    ) -> Callable[[], None] | None:
        stop: Callable[[], None] = resolve("crawler.mail.imap.idle:Watcher")(
            self, home, secrets, lambda: changed(None)
        ).start()
        return stop


class MailboxSource(MailSource, kw_only=True, frozen=True):
    """Mail on this computer: Maildir, mbox, Thunderbird, Apple Mail, Outlook's .pst and .ost, .eml and .msg files."""

    label = "Mail on this computer"

    paths: Annotated[
        list[Annotated[str, about("Path", min_length=1)]],
        about("Stores", "Files or folders.", check=_check_line, example="~/Mail", suggest=_stores, min_length=1),
    ]

    def summary(self) -> str:
        return ", ".join(os.path.basename(os.path.normpath(path)) or path for path in self.paths)

    def store(self, run: Any) -> "Store":
        return cast("Store", resolve("crawler.mail.local.store:LocalStore")(self, run))
