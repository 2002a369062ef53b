"""`report.html`: one page that shows what a sweep found, and needs no other file."""

from sweeps.engine.report.page import write_report

__all__ = ["write_report"]
