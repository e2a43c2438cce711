"""Holds the array operations of O-CNN's layers, with their gradients."""
