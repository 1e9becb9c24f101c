"""From shards to batches: index, plan, fetch, decode, assemble."""
