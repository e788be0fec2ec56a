"""Names from models and files, made safe to show."""


def printable(text: str) -> str:
    """On one line, with control characters (terminal escapes among them) spelled out as in Python."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
