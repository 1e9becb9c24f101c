"""From examples to shards: source, example, assigned format, encoder, shard."""
