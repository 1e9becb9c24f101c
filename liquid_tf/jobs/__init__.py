"""Whole tasks that the commands run: convert, remix, profile and inspect."""
