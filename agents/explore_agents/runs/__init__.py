"""Configs, run folders and the training that fills them."""
