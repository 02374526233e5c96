"""Placement, Nova's API and Keystone."""
