"""Networks, density models and statistics that bonuses are built from."""
