"""Worker processes that keep an object between calls: `crew` is the parent's side of `worker`."""
