"""Defines the routes, with one router for each topic."""
