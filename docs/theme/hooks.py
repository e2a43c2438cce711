"""Holds the hooks that MkDocs and Griffe, which reads the docstrings, call while the site is built."""

from pathlib import Path

import griffe


class HidePrivateFields(griffe.Extension):
    """Keeps the private fields of a dataclass out of the signature that the API reference shows."""

    def on_class_members(self, *, cls, **_):
        for name in [name for name, member in cls.members.items() if name[0] == "_" and member.is_attribute]:
            cls.del_member(name)


def on_page_read_source(page, config):
    """Gives changelog.md the text of CHANGELOG.md, whose links to the manual start at the repository's root."""
    if page.file.src_uri != "changelog.md":
        return None
    changelog = Path(config.config_file_path).with_name("CHANGELOG.md")
    return changelog.read_text(encoding="utf-8").replace("](docs/", "](")
