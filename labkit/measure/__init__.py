"""One measurement path: check, warm up, time interleaved, and keep every sample in one table."""
