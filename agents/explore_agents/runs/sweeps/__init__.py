"""Many runs from one config. Nothing is imported here, so that a Ray worker need not load torch."""
