"""The bonus contract, and the small things that everything else is built on."""
