"""This package holds only a released import path."""
