"""Splits captions as the official pipeline does, without Java.

That pipeline runs Stanford's Penn Treebank tokeniser (3.4.1), lowers the case and drops
punctuation. The tokeniser takes the longest match among many rules. The rules here follow its
observed output, oddities included, since published scores rest on them.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

from trainables.data.text import FUSED_WORDS

# Rules see a stand-in for each letter (é), mark (ˆ) and digit (٠) beyond ASCII.
_STAND_INS = {"L": "é", "Mn": "ˆ", "Mc": "ˆ", "Nd": "٠"}
_LETTER, _ALPHANUMERIC = "[A-Za-zéˆ]", r"[A-Za-zéˆ\d]"
_APOSTROPHE, _INNER_QUOTE = "['’]", "['’`‘‛]"
_CLITIC = rf"{_APOSTROPHE}(?i:[smd]|re|ve|ll)"
_NOT = rf"(?i:n{_INNER_QUOTE}t)"
_WORD = rf"{_LETTER}{_ALPHANUMERIC}*(?:[.!?]{_LETTER}{_ALPHANUMERIC}*)*"
_PART = rf"(?:[dolDOL]{_INNER_QUOTE}[A-Za-zé\d])?[A-Za-zé\d]+"
_COMPOUND = rf"{_PART}(?:[-_‐‑֊]{_PART})*"
_INITIALS = r"[A-Za-z](?:\.[A-Za-z])+"
_DOTTED_COMPOUND = rf"[A-Za-z0-9][A-Za-z0-9.,]*(?:-(?:{_INITIALS}\.|[A-Za-z0-9]+))+"
_COMPANY = r"[A-Z]+(?:[+&][A-Z]+)+"
_SLASHED = r"[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
_ADDRESS_END = r'[^\s"<>|()]+[^\s"<>|.!?(){},-]'
_TAG_NAME = r"[A-Za-z][A-Za-z0-9_:.-]*"
_EYE = "[-^x=~<>']"


def _any_of(words: str) -> str:
    return "|".join(sorted(words.split(), key=len, reverse=True))


def _capitalised(words: str) -> str:
    return "|".join(f"{word[0]}(?i:{word[1:]})" for word in words.split())


_CLOSING_ABBREVIATIONS = _any_of(
    r"""al ala apr ariz assn aug bancorp bhd bldg blvd bros calif co colo conn corp cos ct dak dec
    ed\.d esq est etc ext feb fla fri ga inc ind intl jan jr jul jun kan kans ky ltd mar md mich
    minn mo mon mont neb nev nov oct okla penn ph\.d plc pp?t(?-i:[ey])s? rd rt sep sept seq sq sr
    sys tel tenn thu thurs tue tues univ va vt wed wis wisc wyo"""
)
_CAPITAL_ABBREVIATIONS = _capitalised("Ark Az Del Ill La Mass Miss Ore Pa Tex Wash")
_OPENING_ABBREVIATIONS = _any_of(
    """adj adm adv alex assoc asst atty attys ave brig capt cf cie cmdr col comdr cpl dept det dr
    drs elec ens ft gen gov govs hon insp invt jos lieut lt maj messrs m(?-i:[ft])g mlle mme mr mrs
    ms msgr mt natl pfc ph pres prof profs pvt rep reps rev sen sens sfc sgt spc st ste supt supts
    treas vs wm"""
)
_SENTENCE_OPENERS = _capitalised(
    r"""A About According Additionally After An As At But Earlier He Her Here However If In It Last
    Many More Mr\. Ms\. Now Once One Other Our She Since So Some Such That The Their Then There
    These They This We What When While Yet You"""
)
_FILE_TYPES = _any_of(
    """bat bmp c cgi class cpp dll doc docx exe gif gz h htm html jar java jpeg jpg mov mp3 pdf
    php pl png ppt ps py sql tar txt wav x xml zip"""
)

# Text that a rule matches after a `token` group counts towards its length, but is read again.
# Of two rules that match as much, the earlier wins.
_RULES = [
    re.compile(rule)
    for rule in (
        rf"(?=(?i:{'|'.join(FUSED_WORDS)}))(?P<token>...)(?i:not|..)",
        r"(?P<token>'[tT])(?i:is|was)",
        rf"(?P<token>{_WORD}){_CLITIC}",
        rf"(?P<token>[A-Za-z]*[A-MO-Za-mo-z]){_NOT}",
        _WORD,
        # Apostrophes
        rf"(?i:{_APOSTROPHE}(?:n{_APOSTROPHE}|em|till?|cause|[2-9]0s)|'n(?=\s)|’n)",
        rf"(?i:(?:[ldj]|ol|somethin|dunkin){_APOSTROPHE})",
        rf"(?P<token>[yY]{_APOSTROPHE})[A-Za-zé]",
        rf"(?P<token>{_APOSTROPHE}\d\d)\s",
        rf"[A-HJ-XZn]{_INNER_QUOTE}[A-Za-zé]{{2,}}",
        rf"[A-Za-zé]+[aeiouyAEIOUY]{_INNER_QUOTE}[aeiouA-Z][A-Za-zé]*",
        rf"(?i:c'mon|e'er|s'mores|ev'ry|li'l|nat'l|nor'easter|cont'd\.|o{_INNER_QUOTE}o)",
        rf"(?P<token>{_CLITIC})(?:[^A-Za-z]|(?<=’.)|(?<=’..))",
        _NOT,
        # Addresses and markup
        r'(?i:https?)://[^\s"<>|(){}]+[^\s"<>|.!?(){},-]',
        rf'(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{_ADDRESS_END})?',
        rf"""(?:[^\s"`'<>|.!?(){{}}$,-_]+\.)+(?i:com|net|org|edu)(?:/{_ADDRESS_END})?""",
        r'<?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?',
        rf"@[A-Za-z_][A-Za-z0-9_]*|#{_LETTER}+|&#[0-9]+;",
        rf"""<{_TAG_NAME}(?: +{_TAG_NAME}(?: *= *(?:"[^"]*"|'[^']*'))?)* */? *>""",
        rf"</{_TAG_NAME} *>|<[!?][A-Za-z-][^>]*>",
        # Numbers
        r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}",
        r"[-+]?(?:\d*(?:[.:,٫٬]\d+)+|\d+)",
        r"(?:\d{1,4}[- ])?\d{1,4}(?:\\?/|⁄)\d{1,4}",
        r"(?:\([0-9]{2,3}\) ?|\+{0,2}(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ])[0-9]{3,4}[- ]?[0-9]{3,5}",
        r"[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)",
        r"[A-Z]*\$",
        # Full stops that belong to their word
        rf"(?P<token>(?:(?i:{_CLOSING_ABBREVIATIONS})|{_CAPITAL_ABBREVIATIONS})\.)(?s:..)",
        rf"(?i:{_OPENING_ABBREVIATIONS})\.",
        rf"{_INITIALS}\.",
        rf"[A-Za-z]\.(?!\s+(?:{_SENTENCE_OPENERS}|<{_TAG_NAME}>)\s)",
        r"(?P<token>(?i:art|ca|figs?|nos?|op|pp|prop)\.)\s?\d",
        *(
            rf"(?P<token>{word}\.)[,;:、]"
            for word in (_WORD, _COMPOUND, _DOTTED_COMPOUND, _COMPANY)
        ),
        # Compounds
        _COMPOUND,
        _DOTTED_COMPOUND,
        _COMPANY,
        rf"(?P<token>{_ALPHANUMERIC}+(?:\.{_ALPHANUMERIC}+)*\.(?i:{_FILE_TYPES}))[\s.?!,]",
        rf"{_SLASHED}(?:\\?/{_SLASHED}){{1,2}}",
        r"(?i:-[lr][rsc]b-|pro-|anti-|s&p-500|s&ls|c\+\+|[cf]#)",
        # Faces, and runs of punctuation
        r"(?P<token>[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]",
        rf"{_EYE}_{_EYE}|\({_EYE}[_.]?{_EYE}\)|\([\^x=~<>']-[\^x=~<>'`]\)",
        r"\.{3,5}|\.(?: \.){2,4}|[?!]+|-+|\*+|(?:\\\*){1,3}|_+|@+|#+|<<|>>",
        r"''|[`‘’‛“”„‟‚‹›«»]{1,2}",
        r"\S",
    )
]
_PLAIN_WORDS = re.compile(rf"(?:\s+|(?!(?i:{'|'.join(FUSED_WORDS)}))[A-Za-z]+\s)*")

_ENTITIES = {
    **{"&amp;": "&", "&apos;": "'", "&quot;": '"', "&lt;": " < ", "&gt;": " > "},
    **{"&nbsp;": " ", "&mdash;": "—", "&ndash;": "–", "\N{SOFT HYPHEN}": ""},
}
_ENTITY = re.compile("|".join(_ENTITIES))
_QUOTES = str.maketrans(
    {"’": "'", "›": "'", "”": "''", "»": "''", "‘": "`", "‛": "`", "‹": "`", "“": "``", "«": "``"}
)
_QUOTED = re.compile(rf"{_CLITIC}|{_NOT}|[`‘’‛“”„‟‚‹›«»]+")
_INSIDE_TOKENS = str.maketrans({"(": "-lrb-", ")": "-rrb-", " ": "\N{NO-BREAK SPACE}"})
_RESPELLED = {
    **{"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"£": "#", "€": "$", "¤": "$", "₠": "$", "¢": "cents"},
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3"},
}
# The official list also names brackets, but in capitals, so it never drops one.
_PUNCTUATION = re.compile(r"""''?|``?|["?!,:;…–—―‐‑֊]|-{1,4}|\.[. ]*""")
# The tokeniser skips symbols outside these ranges, such as emoji.
_KNOWN_SYMBOL = re.compile(
    "[!-~\xa1-\xf7\u037e\u0387\u0589\u058a\u05be-\u05f4\u0600-\u06d4\u0700-\u070d\u0964\u0965"
    "\u0e3f\u0e4f\u2010\u2011\u2013-\u2023\u2026\u2030-\u203b\u203e-\u2042\u2044\u2070-\u208e"
    "\u20a0\u20a4\u20ac\u2100-\u214f\u2153-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb"
    "\uff01-\uff65\uffe0\uffe1\uffe5\uffe6]"
)


def tokenize(caption: str) -> list[str]:
    """`"A dog's ball (red)."` gives `a dog 's ball -lrb- red -rrb-`."""
    text = _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], caption)
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return [token.lower() for token in _tokens(text)]


def _tokens(text: str) -> Iterator[str]:
    # Officially the next caption follows, and can change a last token such as "B.". Most open
    # with "A", so that is assumed here, which keeps a caption's tokens its own.
    seen = (text if text.isascii() else "".join(map(_stand_in, text))) + "\nA\n"
    start = 0
    while True:
        if plain := _PLAIN_WORDS.match(seen, start):
            yield from text[start : plain.end()].split()
            start = plain.end()
        if start >= len(text):
            return
        end = _token_end(seen, start)
        if token := _spell(text[start:end]):
            yield token
        start = end


def _token_end(seen: str, start: int) -> int:
    if seen[start + 1].isspace() and seen[start] in ".,":
        return start + 1
    matches = filter(None, (rule.match(seen, start) for rule in _RULES))
    longest = max(matches, key=re.Match.end)
    return longest.end(longest.lastgroup or 0)


def _spell(token: str) -> str | None:
    """The token as the official pipeline prints it, unless that drops it."""
    if _QUOTED.fullmatch(token):
        token = token.translate(_QUOTES)
    if _PUNCTUATION.fullmatch(token) or (len(token) == 1 and _is_skipped(token)):
        return None
    return _RESPELLED.get(token) or token.translate(_INSIDE_TOKENS)


@cache
def _stand_in(character: str) -> str:
    kind = unicodedata.category(character)
    if character.isascii():
        return character
    if "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return "\0"
    return _STAND_INS.get(kind) or _STAND_INS.get(kind[0]) or character


def _is_skipped(character: str) -> bool:
    return _stand_in(character) not in _STAND_INS.values() and not _KNOWN_SYMBOL.match(character)
