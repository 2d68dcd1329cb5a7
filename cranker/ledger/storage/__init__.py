"""The SQLite file: its format, its one writer, and copies of it."""
