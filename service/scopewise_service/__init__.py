"""Serves exams over HTTP and live streams over a WebSocket."""
