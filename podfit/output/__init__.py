"""Answers as text, tables, files and pages."""
