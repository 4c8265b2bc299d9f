"""The latent mixture of normal or t components: its density, its draws and its one fitter."""
