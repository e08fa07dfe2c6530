"""Users' text on its way to a terminal or a page, where a control character would be obeyed."""

_CONTROLS = [*range(0x20), *range(0x7F, 0xA0)]
_LINE_AND_DIRECTION_MARKS = [*range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_NO_CHARACTERS = [*range(0xD800, 0xE000), 0xFFFE, 0xFFFF]  # which UTF-8 or XML cannot hold
_IN_A_NAME = {
    code: ascii(chr(code))[1:-1] for code in _CONTROLS + _LINE_AND_DIRECTION_MARKS + _NO_CHARACTERS
}
_IN_A_TEXT = {code: escape for code, escape in _IN_A_NAME.items() if chr(code) != "\n"}


def printable(text: str) -> str:
    """Return lines of text with each control character written as its escape, like ``\\x1b``."""
    return text.translate(_IN_A_TEXT)


def printable_name(name: str) -> str:
    """Return ``printable``, on one line."""
    return name if name.isprintable() else name.translate(_IN_A_NAME)
