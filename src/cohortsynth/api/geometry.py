"""The latent geometry of a VAE."""
