"""Superpixel algorithms."""
