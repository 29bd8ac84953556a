"""Defines the types that cross a boundary: options, results, messages and manifests."""
