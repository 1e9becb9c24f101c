"""Splits URLs, and keeps their passwords and signed queries out of files, logs and errors.

The redacted form of `https://me:secret@host/a?sig=1` is `https://me:***@host/a`. Paths travel as
text through the engine and through `dataset`, so this process remembers what each `***` stands for.
"""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

HIDDEN = "***"

# A password may contain "@" and "/". A colon that only digits follow starts a port.
_LOGIN = re.compile(r"[^/:?\[]*(?::(?!\d+[/?])[^@]*(?:@[^/?@]*(?=@))*)?@")
# Outside HTTP, a question mark may be part of a name or of a pattern.
_QUERY = re.compile(r"\?[^/?=]*=")
_HTTP = ("http", "https")
_LOGIN_IN_TEXT = re.compile(r"://([^\s/:]*):[^\s/]*@")
_QUERY_IN_TEXT = re.compile(r"\?[^\s/?=]*=[^\s'\"]*")
# Shorter values of a query, such as "r" for reading, would match ordinary words.
_SHORTEST_SIGNATURE = 8

# The login and the query of each redacted URL. They also serve the paths below it.
_credentials: dict[str, tuple[str, str]] = {}


class Url(NamedTuple):
    scheme: str
    login: str  # With its "@", or empty.
    path: str  # From the host or the bucket on.
    query: str  # With its "?", or empty.

    @classmethod
    def parse(cls, text: str) -> "Url":
        scheme, _, rest = text.partition("://")
        match = _LOGIN.match(rest)
        login = match[0] if match else ""
        rest = rest.removeprefix(login)
        match = re.search(r"\?" if scheme in _HTTP else _QUERY, rest)
        end = match.start() if match else len(rest)
        return cls(scheme, login, rest[:end], rest[end:])

    @property
    def whole(self) -> str:
        return f"{self.scheme}://{self.login}{self.path}{self.query}"

    @property
    def password(self) -> str:
        """In HTTP, a user name without a password is a token."""
        user, colon, password = self.login.removesuffix("@").partition(":")
        if colon:
            return password
        return user if self.scheme in _HTTP else ""

    @property
    def is_redacted(self) -> bool:
        return self.login == f"{HIDDEN}@" or self.password == HIDDEN


def _remembered(redacted: str) -> tuple[str, str] | None:
    while redacted and redacted not in _credentials:
        redacted = redacted.rpartition("/")[0]
    return _credentials.get(redacted)


def redact(text: str) -> str:
    """The URL without its password and query. A local path stays as it is."""
    if "://" not in text:
        return text
    url = Url.parse(text)
    if url.is_redacted or not (url.password or url.query):
        return text
    user = url.login.removesuffix("@").partition(":")[0]
    user_is_token = url.scheme in _HTTP and ":" not in url.login
    login = f"{user}:{HIDDEN}@" if user and not user_is_token else f"{HIDDEN}@"
    redacted = f"{url.scheme}://{login}{url.path}"
    if _remembered(redacted) != (url.login, url.query):
        _credentials[redacted] = (url.login, url.query)
    return redacted


def restore(text: str) -> str:
    """Undoes `redact`, in the process that called it."""
    if HIDDEN in text and (credentials := _remembered(text)):
        login, query = credentials
        return Url.parse(text)._replace(login=login, query=query).whole
    return text


def redact_urls_in(text: str) -> str:
    """Hides the password and the query of every URL in a text."""
    text = _LOGIN_IN_TEXT.sub(rf"://\1:{HIDDEN}@", text)
    return _QUERY_IN_TEXT.sub(f"?{HIDDEN}", text)


def redact_message(message: str, url: Url) -> str:
    """Redacts a library's message about `url`. It may also quote the target of a redirect."""
    values = [pair.partition("=")[2] for pair in url.query.split("&")]
    signatures = [value for value in values if len(value) >= _SHORTEST_SIGNATURE]
    for secret in filter(None, (url.query[1:], url.password, *signatures)):
        for spelling in (secret, unquote(secret), quote(secret, safe="", errors="replace")):
            message = message.replace(spelling, HIDDEN)
    return redact_urls_in(message)
