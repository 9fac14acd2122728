"""The rounds of a fit whose likelihood needs sites.

An exact round settles the sites for every loss. An approximate solver settles them once in each round, which costs
several passes over the rows. So its fit begins with an exact round on a sample, which goes most of the way, and the
later rounds read ever more rows.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torchmlpr.core.objective import Objective, added
from torchmlpr.core.parts import sharing
from torchmlpr.inference import Vecchia
from torchmlpr.inference.exact.solver import EXACT
from torchmlpr.inference.order import shuffled
from torchmlpr.models.base import Model
from torchmlpr.models.gp.process import Process
from torchmlpr.models.gp.sites import Sites
from torchmlpr.training.schedule import Round

_WARM_UP_ROWS, _ROUGH_SLACK = 768, 4
_ROWS_PER_TOLERANCE = 50  # the optimum for sites that are held still is further than that from the true one anyway
_SAMPLES = (4096, 4096, 16_384)  # rows; more hardly change the hyperparameters of a smooth function


class _Plan(NamedTuple):
    rows: int
    is_exact: bool
    slack: float


def _plans(process: Process) -> list[_Plan]:
    count = len(process.rows.x)
    warm_up = _Plan(min(_WARM_UP_ROWS, count), True, 1)
    if process.solver is EXACT:
        return [warm_up] * (count > 2 * _WARM_UP_ROWS) + [_Plan(count, True, 1)]
    sizes = [min(rows, count) for rows in _SAMPLES] + [count] * (count > _SAMPLES[-1] and process.inference != "auto")
    return [warm_up, *(_Plan(rows, False, max(rows / _ROWS_PER_TOLERANCE, 1)) for rows in sizes)]


def site_rounds(model: Model, *, last_only: bool) -> Iterator[Round]:
    process = Process.of(model)
    count, order, plans = len(process.rows.x), shuffled(process.rows.x), _plans(process)

    @functools.cache
    def on_sample(rows: int) -> Model:
        if rows == count:
            return model
        (some := sharing(process.rows)).keep(process.rows.data.take(order[:rows]))
        return sharing(model, rows=some)

    def begin(rows: int, is_exact: bool, rough: bool) -> Callable[[int | None], Objective]:
        on_all = None if rough else Sites(process).solvers(process.ranks)
        if any(isinstance(each, Vecchia) for each in on_all or ()):
            rows = count  # the function has fine detail, which a sample would not show
        twin: Any = sharing(on_sample(rows), **({"inference": EXACT} if is_exact else {}))
        if is_exact:
            twin._site_loss = functools.partial(Sites.loss, rough=True)
        else:
            own = Sites(Process.of(twin))
            solvers, settled = own.held(on_all or own.solvers(process.ranks, rough=True), process.ranks)
            twin._site_loss = lambda sites, ranks: sites.held_loss(solvers, settled, ranks)
        return lambda _: added([twin.objective()], count / rows)

    for number in range(len(plans) - 1 if last_only else 0, len(plans)):
        (rows, is_exact, slack), rough = plans[number], number < len(plans) - 1
        slack *= _ROUGH_SLACK if rough else 1
        idle = process.solver._points_to_train * rough
        yield Round(functools.partial(begin, rows, is_exact, rough), rough, slack * count / rows, idle=idle)
