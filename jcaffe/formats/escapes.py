"""Rewrites the parts of a prototxt that Python's protobuf would not read as they were meant.

A backslash in a string is one of C's escapes, or else separates the folders of a path typed on Windows. And Caffe's
parser allows a space after a minus sign.
"""

import re

from jcaffe.errors import DefinitionError

STRING = r""""(?:\\.|[^"\\\n])*+"?|'(?:\\.|[^'\\\n])*+'?"""
"""Matches a quoted string, even one that is never closed, so that no search starts again inside it."""

_PATH_FIELD = r"\b(?:source|net|t(?:rain|est)_net|weights|snapshot_prefix|file_name|meanfile|root_folder|[a-z_]+_file)"
_PATH = rf"""{_PATH_FIELD}\s*+:\s*+(?P<mark>["'])(?:\\(?P=mark)(?=[\w"'])|(?!(?P=mark)).)*+(?P=mark)"""
_TOKEN = re.compile(rf"\#[^\n]*|(?P<path>{_PATH})|(?P<string>{STRING})|(?P<minus>-[ \t]++(?=[\d.]))")
_AS_PROTOBUF_WRITES = re.compile(r"""(?:[^\\]|\\[\\"'](?!$)|\\[23][0-7]{2})*+""")
_ESCAPES = re.compile(r"""(?:[^\\]|(?!\\{256})\\(?:[abfnrtv\\'"xuU0-3]|[4-7](?![0-7]{2})))*+""")


def normalize(text: str, origin: str) -> str:
    r"""Returns the text with `/` in Windows paths such as "data\train", and with no space after a minus sign.

    Nobody means the `\t` in such a path for a tab. All other text keeps its line and column. Raises `DefinitionError`,
    naming `origin`, for a backslash that starts no valid escape.
    """

    def rewrite(token: re.Match[str]) -> str:
        if token["minus"]:
            return token[0][::-1]
        if token["path"] and not _AS_PROTOBUF_WRITES.fullmatch(token[0]):
            return token[0].replace("\\", "/")
        if not token[0].startswith("#") and not _ESCAPES.fullmatch(token[0]):
            line = text.count("\n", 0, token.start()) + 1
            raise DefinitionError(
                f"{origin}:{line}: a backslash starts an escape, and {token[0][:200]} has one that means nothing. "
                "Write paths with /, and a backslash itself as two."
            )
        return token[0]

    return _TOKEN.sub(rewrite, text) if any(mark in text for mark in ("\\", "- ", "-\t")) else text
