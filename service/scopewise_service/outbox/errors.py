"""Defines why a delivery fails. The messages are shown on the exam."""


class DestinationError(Exception):
    """The destination did not take the delivery, and may take it later."""


class UndeliverableError(Exception):
    """Trying again is of no use until the exam has changed."""
