"""Reads users' files, as people and their tools save them."""
