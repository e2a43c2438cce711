"""Programs that use jcaffe. Run them from the top folder, as in `python -m examples.demo`."""
