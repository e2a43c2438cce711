"""Holds the hooks that MkDocs calls while it builds the site."""

from pathlib import Path


def on_page_read_source(page, config):
    """Gives changelog.md the text of CHANGELOG.md, whose links to the manual start at the repository's root."""
    if page.file.src_uri != "changelog.md":
        return None
    changelog = Path(config.config_file_path).with_name("CHANGELOG.md")
    return changelog.read_text(encoding="utf-8").replace("](docs/", "](")
