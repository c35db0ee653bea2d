"""The figures of the privacy loss."""
