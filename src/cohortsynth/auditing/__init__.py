"""The privacy loss and the intruder's gain: measuring them, and fitting a model within their limits."""
