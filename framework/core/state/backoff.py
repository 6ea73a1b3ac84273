"""A pause that doubles with each failure."""


def backoff_s(earlier_failures: int, first_s: float, longest_s: float) -> float:
    return float(min(first_s * 2 ** min(earlier_failures, 32), longest_s))
