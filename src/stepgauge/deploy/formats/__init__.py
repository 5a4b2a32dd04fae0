"""The formats of controllers' configs, each read into the manifest's own form."""
