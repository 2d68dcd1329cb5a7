"""The journal and the books, in SQLite."""
