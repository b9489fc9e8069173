"""What every kernel stands on: compiler flags and cache, CPU facts, the thread team and the register tile."""
