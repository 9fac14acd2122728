"""A greedy search over candidates, by any score, within a budget of trials."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

Candidate = TypeVar("Candidate")
Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class Move(Generic[Candidate]):
    kind: Hashable  # what sort of change this is, whatever it was applied to
    key: Hashable  # equal for candidates that need only one trial between them
    candidate: Candidate


def climb(
    seeds: Iterable[Move[Candidate]],
    moves: Callable[[Outcome], Iterable[Move[Candidate]]],
    attempt: Callable[[Candidate], Outcome | None],
    score: Callable[[Outcome], float],
    budget: int,
) -> Iterator[Outcome]:
    """Try every seed, then the moves from the best outcome so far in their order, following the first that gains.

    A kind of move that has once lost waits until all others are tried. `attempt` gives None where it fails.
    """
    waiting, onward = list(seeds), list[Move[Candidate]]()
    tried, lost = set[Hashable](), set[Hashable]()
    best, expanded = None, None
    for _ in range(budget):
        if not waiting and best is not expanded and best is not None:
            onward, expanded = list(moves(best)), best
        untried = (move for move in onward if move.key not in tried)
        move = waiting.pop(0) if waiting else min(untried, key=lambda each: each.kind in lost, default=None)
        if move is None:
            return
        tried.add(move.key)
        outcome = attempt(move.candidate)
        if outcome is not None and (best is None or score(outcome) > score(best)):
            best = outcome
        else:
            lost.add(move.kind)
        if outcome is not None:
            yield outcome
