"""The `liquid-tf` command."""
