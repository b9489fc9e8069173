"""The plain loops that the thirteen questions compare. They check nothing: callers do."""
