"""Every combination of the axes' values, with every seed."""

import itertools
import math

from forge.errors import UsageError
from forge.study.sweeping.axes import as_range
from forge.study.sweeping.base import FINISHED, Sweep, refuse_too_many
from forge.study.sweeping.earlier import Earlier, point
from forge.study.sweeping.folder import run_name, saved_names


class Grid(Sweep):
    def check_axes(self) -> None:
        axes = self.axes
        for name, values in axes.items():
            if as_range(values):
                raise UsageError(f"{name}={values[0]} is a range, which --search takes.")
        refuse_too_many(len(self.seeds) * math.prod(map(len, axes.values())))
        products = (dict(zip(axes, one, strict=True)) for one in itertools.product(*axes.values()))
        # An algorithm without some axis's setting would be there once for each of its values.
        self._points = {point(self.check(one), axes): one for one in map(self.read, products)}

    def open(self, earlier: Earlier) -> None:
        # Seed by seed, so that a sweep that is cut short has tried every setting.
        for seed, (where, settings) in itertools.product(self.seeds, self._points.items()):
            name = earlier.names.get((where, seed)) or run_name(settings, seed)
            self.runs.append(self.new_run(name, settings, seed, earlier))
        planned = {run.folder: self.check(run.settings) for run in self.runs}
        flags = {*self.flags, *saved_names(self.folder, "flags")}
        earlier.refuse_unlike(planned, flags, self.runs[0].recipe.config())
        self.queue = [run for run in self.runs if run.status != FINISHED]
