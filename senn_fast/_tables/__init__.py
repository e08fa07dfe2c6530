"""From paths to rows: formats, keys, joins and shards. It knows nothing of statistics."""
