"""A dataset on disk: its manifest, its index and its records. See docs/storage.md."""
