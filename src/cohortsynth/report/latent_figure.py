"""The latent space in two dimensions."""
