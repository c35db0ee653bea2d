"""The Riemannian variational autoencoder. Private."""
