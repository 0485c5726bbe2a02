"""The drought model: an autoencoder and archetypes that score each spectrum from green to senescent."""
