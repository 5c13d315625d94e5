"""Keeping the credentials in an address out of files, logs and messages."""

import re


def without_secrets(text: str) -> str:
    """The text with the credentials and query of every address hidden."""
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(://[^\s'\"?]*\?)[^\s'\"]+", r"\1***", text)
