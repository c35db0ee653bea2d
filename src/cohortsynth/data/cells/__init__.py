"""What the cells of a column mean, and how they are spelled."""
