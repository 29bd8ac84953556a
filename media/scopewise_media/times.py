"""Times as a player shows them."""


def timestamp(time_s: float, *, tenths: bool = False) -> str:
    """Such as 4:05, 4:05.2 or 1:04:05."""
    seconds, tenth = divmod(round(10 * time_s), 10) if tenths else (round(time_s), 0)
    minutes, second = divmod(seconds, 60)
    hours, minute = divmod(minutes, 60)
    whole = f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"
    return f"{whole}.{tenth}" if tenths else whole
