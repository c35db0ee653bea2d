"""Rules that every patient obeys: their language, and finding them in a table."""
