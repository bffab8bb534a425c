"""Stored files of earlier formats."""
