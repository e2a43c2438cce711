"""Keeps the report. It is written again after each section, so that it is whole however the run ends."""

from pathlib import Path


class Report:
    def __init__(self, path: Path, title: str, planned: list[str]) -> None:
        self.path, self.title = path, title
        self.pending = list(planned)  # the headings of the sections that are still to come
        self.failures: list[str] = []
        self._sections: list[str] = []
        self._write()

    @property
    def verdict(self) -> str:
        failed = f"Failed: {'; '.join(self.failures)}." if self.failures else "Nothing failed."
        return failed + (f" Parts not reached: {len(self.pending)}." if self.pending else "")

    def add(self, heading: str, text: str, failed: bool = False) -> None:
        """Adds a section, and tells the user of it."""
        self.pending = [each for each in self.pending if each != heading]
        self.failures += [heading] * failed
        self._sections.append(f"## {heading}\n\n{text.strip()}")
        self._write()
        print(f"{heading}: {'FAILED' if failed else 'done'}", flush=True)

    def _write(self) -> None:
        missed = ["## Not reached", "\n".join(f"- {heading}" for heading in self.pending)] if self.pending else []
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text("\n\n".join([f"# {self.title}", self.verdict, *self._sections, *missed]) + "\n")
