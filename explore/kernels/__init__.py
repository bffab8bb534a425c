"""Compiled CPU loops. Each has a plain twin in the tests."""
