"""Tests that a user can run on a bonus or a density model of their own."""
