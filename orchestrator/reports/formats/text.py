"""What every format does to a name first."""

import unicodedata


def code_point(character: str) -> str:
    """Stands for a character that cannot be shown, so that different names stay different."""
    return f"[U+{ord(character):04X}]"


def one_line(text: str) -> str:
    """Without line breaks, or control characters that could reorder or hide what follows."""
    words = unicodedata.normalize("NFC", " ".join(text.split()))
    return "".join(each if each.isprintable() else code_point(each) for each in words)
