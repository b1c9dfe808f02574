"""Times single calls and copies."""
