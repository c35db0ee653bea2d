"""Reading, typing, validating and writing patient tables. Private."""
