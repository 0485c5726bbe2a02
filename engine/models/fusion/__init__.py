"""The stress classifier, which fuses spectra and fluorescence curves."""
