"""Keeps credentials in URIs out of results, reports and messages."""

import re

_NETWORK = r"(?<=://)(?!/)"


def without_logins(text: str) -> str:
    """Takes the user and the password out of each URI in `text`."""
    return re.sub(_NETWORK + r"\S*@", "", text)


def without_secrets(text: str) -> str:
    """Takes out each URI's query too, where a database's password may also be."""
    return without_logins(re.sub(_NETWORK + r"((?:[^\s/:]*:\S*?@)?[^\s?]*)\?\S*", r"\1", text))
