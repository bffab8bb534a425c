"""Encoders, heads and action distributions."""
