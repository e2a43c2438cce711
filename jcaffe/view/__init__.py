"""Nets as people read them."""

from jcaffe.view.table import summary

__all__ = ["summary"]
