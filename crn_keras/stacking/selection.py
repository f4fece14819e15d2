"""Choosing a layerwise model's open settings on held-out rows."""

import gc
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from crn_keras.numerics.blocks import RowStore
from crn_keras.numerics.placement import Placement
from crn_keras.numerics.validation import Bonds, held_out_masks, smoothed_accuracy
from crn_keras.stacking.stack import Rows, Solve, Stack

Plan = dict[str, Any]

MOST_DEPTH = 30
_PROBE_DEPTH = 3
_PATIENCE = 3
# A change has to gain this much smoothed accuracy to be worth its time and size.
_WORTHWHILE = 5e-4
_FACTORS = {"C": 5.0, "gain": 2.0}
_MOST_MOVES = 6
_WEIGHTS_WORTH_A_COLLECTION = 2**25


class Selection:
    """Climbs along each open setting on a shallow stack, then grows one until it stops improving.

    Args:
        rows: All training rows.
        bonds: What keeps them from being split at random.
        prepare: From a plan to an untrained stack, its solver and the folds for its scores.
        seed: Fixes the held-out rows.
        placement: The workers and devices that solve.

    Attributes:
        starts: For each fold, solutions of the best plan so far; see `Stack.grow`.
        guides: Its scores. Both shorten the solves of the stacks that follow.
    """

    def __init__(
        self,
        rows: Rows,
        bonds: Bonds,
        prepare: Callable[[Plan], tuple[Stack, Solve, Any]],
        seed: int,
        placement: Placement,
    ) -> None:
        self.rows, self.prepare, self.placement = rows, prepare, placement
        self.masks = [
            mask
            for mask in held_out_masks(rows.labels, seed, most_rows=10_000, bonds=bonds)
            if rows.weights[mask].any() and rows.weights[~mask].any()
        ]
        self.starts: list[dict] = [{} for _ in self.masks]
        self.guides: dict[int, RowStore] = {}
        self._probed: dict[tuple, float] = {}
        self._stacks: list[Stack] = []

    def choose(self, plan: Plan, open_settings: list[str]) -> Plan:
        """Return `plan` with its open settings improved. An open depth starts as the largest."""
        if not self.masks:
            return {**plan, "depth": 1} if "depth" in open_settings else plan
        climbed = [name for name in ("C", "gain", "C") if name in open_settings]
        for name in climbed:
            plan = self._climb(plan, name)
        if "depth" in open_settings:
            plan = {**plan, "depth": self._best_depth(plan)}
        self._free_stacks()
        return plan

    def _free_stacks(self) -> None:
        """Layers hang in reference cycles, and the collector cannot see how large they are."""
        size = sum(math.prod(weight.shape) for stack in self._stacks for weight in stack.weights)
        self._stacks.clear()
        if size > _WEIGHTS_WORTH_A_COLLECTION:
            gc.collect()

    def _climb(self, plan: Plan, name: str) -> Plan:
        for factor in (_FACTORS[name], 1 / _FACTORS[name]):
            start = moved = plan
            # Once C fits all training rows the score is flat, and may rise only much lower down.
            crosses_flats = name == "C" and factor < 1
            for _ in range(_MOST_MOVES):
                moved = {**moved, name: float(f"{moved[name] * factor:.6g}")}
                best = self._probe(plan)
                lead, noise = self._probe(moved) - best, max(_WORTHWHILE, self._luck(best) / 4)
                if lead > noise:
                    plan = moved
                elif not crosses_flats or lead < -noise:
                    break
            if plan is not start:
                break
        return plan

    def _probe(self, plan: Plan) -> float:
        key = tuple(plan.values())
        if key not in self._probed:
            kept = [*map(dict, self.starts)], dict(self.guides)
            first, *deeper = self._curve({**plan, "depth": min(plan["depth"], _PROBE_DEPTH)})
            # As in `_best_depth`, or a setting could suit only layers that are then left out.
            score = max([first, *(each - self._luck(each) for each in deeper)])
            if self._probed and score <= max(self._probed.values()) + _WORTHWHILE:
                self.starts, self.guides = kept
            self._probed[key] = score
        return self._probed[key]

    def _best_depth(self, plan: Plan) -> int:
        best, best_depth, curve = -np.inf, 0, []
        for depth, score in enumerate(self._curve(plan), start=1):
            curve.append(score)
            # Deep layers differ mostly by the luck of their projections, so they are averaged.
            level = float(np.mean(curve[-(1 + depth // 4) :]))
            if level > best + _WORTHWHILE:
                best, best_depth = level + (self._luck(score) if depth == 1 else 0), depth
            elif depth >= best_depth + max(_PATIENCE, best_depth // 2):
                break
        return best_depth

    def _luck(self, score: float) -> float:
        """Return the lead over the first layer that chance and the search so far can explain."""
        return 0.75 * np.sqrt((1 - score) / np.sum(self.masks))

    def _curve(self, plan: Plan) -> Iterator[float]:
        """Yield the held-out score at each depth, growing one stack for each fold side by side."""
        self._free_stacks()
        growing = []
        for mask, starts in zip(self.masks, self.starts, strict=True):
            stack, solve, folds = self.prepare(plan)
            self._stacks.append(stack)
            rows = self.rows._replace(weights=self.rows.weights * ~mask)
            growing.append(stack.grow(rows, solve, folds, starts, self.placement, self.guides))
        held_out = np.concatenate([np.flatnonzero(mask) for mask in self.masks])
        for level in zip(*growing, strict=True):
            parts = (scores[mask] for (scores, _), mask in zip(level, self.masks, strict=True))
            scores = np.concatenate(list(parts))
            yield smoothed_accuracy(scores, self.rows.labels[held_out], self.rows.weights[held_out])
