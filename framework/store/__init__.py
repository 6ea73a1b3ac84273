"""What the server keeps in SQLite. All SQL is here."""
