"""Splits captions as the official scoring pipeline does."""

import re


def tokenize(caption: str) -> list[str]:
    return re.findall(r"n't|'s\b|\w+?(?=n't)|\w+(?:-\w+)*", caption.lower())
