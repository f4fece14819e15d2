"""One value, several spellings. The patterns mean the same to Python, Arrow and TensorFlow."""

import re

# These, in lower case, stand for a missing cell and nothing else.
GAPS = (
    "",
    "nan",
    "nat",
    "<na>",
    "?",
    ".",
    "..",
    "...",
    "\\n",
    "0000-00-00",
    "0000-00-00 00:00:00",
    "#n/a",
    "#value!",
    "#div/0!",
    "#ref!",
    "#name?",
    "#num!",
    "#null!",
    "#spill!",
    "#calc!",
)
# These usually do, but can be a category: a region, or the answer "none".
GAP_WORDS = ("na", "n/a", "n.a.", "n.a", "null", "none", "nil", "-", "--", "\u2013", "\u2014")
MISSING = GAPS + GAP_WORDS

# With a leading zero it is a code.
_WHOLE = "(?:0|[1-9][0-9]*)"
REWRITES = (
    (rf"^\+({_WHOLE}(?:[.,][0-9]+)?)$", r"\1"),
    # Three digits after a comma could be thousands.
    (rf"^(-?{_WHOLE}),([0-9][0-9]?)$", r"\1.\2"),
    (rf"^(-?{_WHOLE})\.0+$", r"\1"),
    (rf"^(-?{_WHOLE}\.[0-9]*[1-9])0+$", r"\1"),
    ("(?i)^true$", "1"),
    ("(?i)^(false|-0)$", "0"),
)
_COULD_CHANGE = re.compile("(?i)[-+0-9.,]+|true|false")


def canonical(text: str) -> str:
    """Return the one form of a number or a truth value: `1` for `1.0`, `+1` and `True`."""
    for pattern, replacement in REWRITES if _COULD_CHANGE.fullmatch(text) else ():
        text = re.sub(pattern, replacement, text)
    return text


def spellings_of(value: str) -> str:
    """Return a pattern of all that has this canonical form, in lower case."""
    if not (found := re.fullmatch(rf"(-?)({_WHOLE})(?:\.([0-9]*[1-9]))?", value)):
        return re.escape(value)
    sign, whole, fraction = found.groups("")
    # After a comma come one or two digits.
    padded = {fraction.ljust(digits, "0") for digits in (1, 2) if len(fraction) <= digits}
    endings = [rf"\.{fraction or 0}0*", *(f",{each}" for each in sorted(padded))]
    sign = sign or ("[-+]?" if value == "0" else r"\+?")
    truth = {"0": "|false", "1": "|true"}.get(value, "")
    return f"{sign}{whole}(?:{'|'.join(endings)}){'' if fraction else '?'}{truth}"


def merged_spellings(counts: dict[str, int]) -> dict[str, str]:
    """Return, for each text, the spelling that stands for its value: the shortest, or commonest."""
    forms = {text: text if _counts_on(text, counts) else canonical(text) for text in counts}
    chosen: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (len(text), -counts[text], text)):
        chosen.setdefault(forms[text], text)
    return {text: chosen[form] for text, form in forms.items()}


def _counts_on(text: str, others: dict[str, int]) -> bool:
    """Version 1.10 follows 1.9, and is not version 1.1."""
    return text.endswith(".10") and f"{text[:-2]}9" in others and f"{text[:-2]}90" not in others
