"""Keeps credentials in URIs out of results, reports and messages."""

import re


def without_logins(text: str) -> str:
    """Takes the user and the password out of each URI in `text` that has a host."""
    return re.sub(r"(?<=://)(?!/)\S*@", "", text)


def without_secrets(text: str) -> str:
    """Takes out each URI's query too, where a database's password may also be."""
    login = r"[^\s/:]*:\S*?@"  # passed over first, since a password may hold a question mark
    return without_logins(re.sub(rf"(?<=://)((?:{login})?[^\s?]*)\?\S*", r"\1", text))
