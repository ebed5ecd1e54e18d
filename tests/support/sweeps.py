"""Seeded sweeps of a format's rules against its runtime. `SWEEP_CASES=2000` runs them longer."""

import os
import random


class Draw(random.Random):
    """Random settings, in few words."""

    def __call__(self, low, high):
        return self.randint(low, high)

    def pick(self, *choices):
        return self.choice(choices)

    def flag(self):
        return self(0, 1)

    def several(self, count, low, high):
        return [self(low, high) for _ in range(count)]

    def shape(self, least_rank=1, most_rank=4, low=1, high=7):
        return tuple(self.several(self(least_rank, most_rank), low, high))

    def axis(self, rank):
        return self(-rank, rank - 1)

    def axes(self, rank):
        """Return some distinct axes in order, of which some count from the end."""
        chosen = sorted(self.sample(range(rank), self(1, rank)))
        return [axis - rank * self.flag() for axis in chosen]

    def some(self, settings):
        """Leave some settings to their defaults."""
        return {key: value for key, value in settings.items() if self.random() < 0.6}


def draws(name, count):
    """Yield the source of each case of a sweep."""
    for seed in range(int(os.environ.get("SWEEP_CASES", count))):
        yield Draw(f"{name} {seed}")
