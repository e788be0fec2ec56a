"""Spending a budget where it removes the most error."""

import heapq
from collections.abc import Mapping, Sequence


def spend(options: Mapping[str, Sequence[tuple[float, float]]], budget: float) -> dict[str, int]:
    """Each item's chosen index among its (cost, error) options, which rise in cost. The first is free."""
    chosen = dict.fromkeys(options, 0)
    offers: list[tuple[float, str, int, int]] = []

    def offer(name: str) -> None:
        now = chosen[name]
        cost, error = options[name][now]
        for at, (new_cost, new_error) in enumerate(options[name][now + 1 :], now + 1):
            heapq.heappush(offers, ((new_error - error) / max(new_cost - cost, 1e-9), name, now, at))

    for name in options:
        offer(name)
    while offers:
        _, name, start, at = heapq.heappop(offers)
        extra = options[name][at][0] - options[name][start][0]
        if start == chosen[name] and extra <= budget:
            budget -= extra
            chosen[name] = at
            offer(name)
    return chosen
