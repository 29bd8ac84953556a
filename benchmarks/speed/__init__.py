"""Times the server beside what a user would put together instead. See docs/performance.md."""
