"""Diagnosis of a point that leaves nothing to gain and yet is not a regular maximum.

Coordinates are held one at a time until the rest have a regular maximum. Each held coordinate
then defines a weak direction, and walking along it both ways shows what it is: a ridge (open
both ways), a run to infinity (open one way), a flat top (closed) or a plateau to escape from.
"""

import numpy as np

from ppmle.numerics import tolerances as tol
from ppmle.numerics.objective import Flags, Floats, Indices, Objective
from ppmle.numerics.optimise.maxima import Maxima
from ppmle.numerics.optimise.newton import NewtonRun, newton
from ppmle.numerics.optimise.probes import Walk, held_directions, is_regular, walk

_WIDEST_SPAN = 1e4  # along a weak line, in the held coordinate's own standard errors
# A coordinate's information vanishes along a run if its stiffness at the foot is so many times that
# far out, and it takes part if it moves by this share of the leader's move.
_FADING, _TAKES_PART = 5.0, 1e-2
_SLIGHT_REACH = np.arange(1, 9)  # units before a fall: a maximum any further back is below rounding
_SUM_ROUNDING = 1e-13  # relative to a height
_LEAST_PROBE, _RELATIVE_PROBE = 0.0025, 1e-7  # twice the fall to probe for: a twentieth of an SE
_WORST_MISFIT = 10.0  # that of a coordinate whose value does not fall at all
_HAIR = 1e-8  # of a coordinate's size: a kink's slope shows over it, above rounding
_DRAWN_IN = 0.1  # of the way out along the runs, where their slopes can be seen again
_ALONG_A_RIDGE = 0.1  # of the coordinates' sizes: a standard error that depends on them changes
# Newton steps for the rest: with one more coordinate held, along a ridge, and further out on a run.
_HELD_STEPS, _RIDGE_STEPS, _FINISHING_STEPS = 50, 20, 10
# Further out on a finished run, the rest have all their digits and next to nothing was gained.
_FINISHED, _LAST_GAIN = 1e-14, 1e-7


def diagnose_flat(objective: Objective, run: NewtonRun, free: Flags) -> Maxima:
    """Where a higher point turns up instead, it is returned with `found` false."""
    return _classify(objective, free, *_hold_until_regular(objective, run, free))


def _classify(
    objective: Objective,
    free: Flags,
    run: NewtonRun,
    identified: Flags,
    found: Flags,
    first: bool = True,
) -> Maxima:
    maxima = Maxima.unfound(run.point)
    maxima.value, maxima.cov_factor, maxima.found = run.value.copy(), run.cov_factor, found
    item, coordinate = np.nonzero(free & ~identified & found[:, None])
    if not item.size:
        return maxima

    tangents, curvature, profile_curvature = held_directions(objective, run, identified)
    directions = tangents[item, :, coordinate]
    ahead, behind = (
        walk(objective.take(item), run[item], k * directions, identified[item]) for k in (1, -1)
    )
    # A maximum in a sharply curved valley, or beside a kink, fails the probe and is regular.
    parabola = profile_curvature[item, coordinate] * (ahead.distance**2 + behind.distance**2) / 2
    misfit = np.abs((ahead.drop + behind.drop) / parabola - 1)
    regular = ahead.closed & behind.closed & (misfit < tol.LIKE_PARABOLA)
    if not regular.any():
        back = np.select([ahead.closed, behind.closed], [ahead.distance, -behind.distance])
        lines = directions * (back * (ahead.closed != behind.closed))[:, None]
        regular = _reach_slight_maxima(objective, run, identified, item, coordinate, lines)
    if regular.any():
        identified[item[regular], coordinate[regular]] = True
        again = np.unique(item[regular])
        run[again] = newton(objective.take(again), run.point[again], identified[again])
        found[again] = (run.concave & run.settled)[again]
        # Coordinates that are regular one at a time may still have a weak direction together.
        if first and (again := np.flatnonzero(np.bincount(item[regular]) > 1)).size:
            run[again], identified[again], found[again] = _hold_until_regular(
                objective.take(again), run[again], identified[again]
            )
        return _classify(objective, free, run, identified, found, first=False)

    ridge, top = ~ahead.closed & ~behind.closed, ahead.closed & behind.closed
    span = np.minimum(
        np.minimum(ahead.distance, behind.distance), _WIDEST_SPAN / curvature[item, coordinate]
    )
    span = np.where(np.isfinite(span), span, 1 + np.abs(run.point[item, coordinate]))
    directions = _without_rounding(directions, span, run[item], identified[item], ahead, behind)
    maxima.null_directions[item[ridge], :, coordinate[ridge]] = directions[ridge]
    outward = behind.closed.astype(float) - ahead.closed
    outward *= run_proportions(item, outward * run.point[item, coordinate], span)
    np.add.at(maxima.recession, item, outward[:, None] * directions)
    maxima.nonsmooth[item[top], coordinate[top]] = True
    for side in (ahead, behind):
        maxima.point[item[side.higher]] = side.point[side.higher]
        maxima.found[item[side.higher]] = False

    _find_joint_recession(objective, maxima, run, tangents, identified)
    centre_flat_tops(objective, maxima, run, tangents, identified)
    _release_bystanders(objective, maxima, free, identified)
    finish_runs(objective, maxima, identified)
    _compare_along_ridges(objective, maxima, identified)
    return maxima


def _without_rounding(
    lines: Floats, span: Floats, run: NewtonRun, identified: Flags, ahead: Walk, behind: Walk
) -> Floats:
    """The moves over `span` along weak lines, less those of identified coordinates that stay."""
    moves, one_way = lines * span[:, None], ahead.closed != behind.closed
    least = np.where(ahead.closed | behind.closed, tol.SLIGHT_MOVE, tol.ROUNDING_MOVE)
    slight = np.abs(moves) * run.stiffness < least[:, None]
    # Any move is slight for a coordinate whose own information vanishes along the run.
    fading = np.maximum(ahead.stiffness, behind.stiffness) > _FADING * run.stiffness
    slight &= ~(fading & one_way[:, None] & (np.abs(lines) > _TAKES_PART))
    return np.where(identified & slight, 0.0, moves)


def run_proportions(item: Indices, come: Floats, span: Floats) -> Floats:
    """Factors that keep one problem's runs in proportion to how far out each has `come`."""
    far, least = come > tol.FAR_OUT, np.full(item.max() + 1, np.inf)
    np.minimum.at(least, item[far], (span / come)[far])
    return np.where(far, least[item] * come / span, 1.0)


def _reach_slight_maxima(
    objective: Objective,
    run: NewtonRun,
    identified: Flags,
    item: Indices,
    coordinate: Indices,
    lines: Floats,
) -> Flags:
    """Move `run` to any maximum that was too slight for a walk along one of these lines to see.

    A line leads from a run to the first real fall. Such a maximum lies shortly before its end.
    """
    reached, rows = np.zeros(len(item), bool), np.flatnonzero(lines.any(axis=1))
    if not rows.size:
        return reached
    length = np.abs(lines[rows, coordinate[rows]])[:, None]
    offsets = np.clip(1 - _SLIGHT_REACH / length, 0, 1)[:, :, None] * lines[rows, None]
    here = run[item[rows]]
    gains = objective.take(item[rows]).values_around(here.point, offsets) - here.value[:, None]
    gains = np.nan_to_num(gains, nan=0.0)
    higher = np.flatnonzero(gains.max(axis=1) > tol.NO_GAIN + _SUM_ROUNDING * np.abs(here.value))
    # One for each problem at a time, since each moves the point.
    higher = higher[np.unique(item[rows[higher]], return_index=True)[1]]
    if higher.size:
        starts = (here.point + offsets[np.arange(len(rows)), gains.argmax(axis=1)])[higher]
        rows = rows[higher]
        local, moving = objective.take(item[rows]), identified[item[rows]]
        moving[np.arange(len(rows)), coordinate[rows]] = True
        tops = newton(local, starts, moving)
        reached[rows] = tops.steady & is_regular(local, tops) & (tops.value > here.value[higher])
        run[item[reached]] = tops[reached[rows]]
    return reached


def _hold_until_regular(
    objective: Objective, run: NewtonRun, free: Flags
) -> tuple[NewtonRun, Flags, Flags]:
    run, identified = run[np.arange(len(run))], free.copy()
    regular, items = np.zeros(len(run), bool), np.arange(len(run))
    while (items := items[np.isfinite(run.value[items])]).size:
        local, here = objective.take(items), run[items]
        misfit = _misfit(local, here, identified[items])
        like = misfit < tol.FAR_FROM_A_PARABOLA
        regular[items] = is_regular(local, here) & like.all(axis=1)
        # Of the coordinates that are far from a parabola, the most inflated one is held.
        inflation = np.nan_to_num(np.log1p(here.se * here.stiffness))
        score = np.where(like, misfit, tol.FAR_FROM_A_PARABOLA + inflation)
        going = ~regular[items] & identified[items].any(axis=1)
        items = items[going]
        if items.size:
            identified[items, score[going].argmax(axis=1)] = False
            run[items] = newton(
                objective.take(items), run.point[items], identified[items], max_steps=_HELD_STEPS
            )
    return run, identified, regular


def _misfit(objective: Objective, run: NewtonRun, identified: Flags) -> Floats:
    """The log ratio of each identified coordinate's fall to its parabola's, unsigned; else -1."""
    step = np.sqrt(np.maximum(_LEAST_PROBE, _RELATIVE_PROBE * np.abs(run.value)))[:, None]
    covariance = run.cov_factor @ run.cov_factor.transpose(0, 2, 1)
    offsets = covariance * (step / np.where(identified, run.se, 1.0))[:, :, None]
    sides = np.stack([objective.values_around(run.point, k * offsets) for k in (1, -1)])
    ratio = (run.value[:, None] - sides) / (step**2 / 2)
    misfit = np.nan_to_num(np.abs(np.log(ratio)), nan=_WORST_MISFIT, posinf=_WORST_MISFIT).max(
        axis=0
    )
    return np.where(identified, misfit, -1.0)


def _find_joint_recession(
    objective: Objective, maxima: Maxima, run: NewtonRun, tangents: Floats, identified: Flags
) -> None:
    """Coordinates that are hemmed in, or idle, one at a time may be running together, on a ray."""
    idle = ~identified & maxima.null_directions.any(axis=1) & (np.abs(run.point) > tol.FAR_OUT)
    idle &= ~maxima.recession.any(axis=1, keepdims=True)
    escaping = maxima.nonsmooth | idle | ~identified & (maxima.recession != 0)
    unexplained = (maxima.nonsmooth | idle).any(axis=1)
    items = np.flatnonzero(maxima.found & unexplained & (escaping.sum(axis=1) > 1))
    rays = np.einsum("bij,bj->bi", tangents[items], (run.point * escaping)[items])
    items, rays = items[rays.any(axis=1)], rays[rays.any(axis=1)]
    if not items.size:
        return
    rays[identified[items] & (np.abs(rays) * run.stiffness[items] < tol.ROUNDING_MOVE)] = 0.0
    local = objective.take(items)
    ahead, behind = (walk(local, run[items], k * rays, identified[items]) for k in (1, -1))
    runs = behind.closed & ~ahead.closed
    maxima.recession[items[runs]] = (rays * behind.distance[:, None])[runs]
    maxima.nonsmooth[items[runs]] = False
    maxima.null_directions[items[runs]] *= ~idle[items[runs], None]


def centre_flat_tops(
    objective: Objective, maxima: Maxima, run: NewtonRun, lines: Floats, identified: Flags
) -> None:
    """Move to the middle of a flat top, as the median of an even sample does.

    Column j of `lines` is the direction in which non-smooth coordinate j may be flat.
    """
    for coordinate in np.flatnonzero(maxima.nonsmooth.any(axis=0)):
        items = np.flatnonzero(maxima.found & maxima.nonsmooth[:, coordinate])
        here, line = run[items], lines[items, :, coordinate]
        here.point = maxima.point[items]
        floor = here.value - _SUM_ROUNDING * (1 + np.abs(here.value))
        hair = _HAIR * (1 + np.abs(here.point[:, [coordinate]])) * line
        beside = objective.take(items).values_around(here.point, np.stack([hair, -hair], axis=1))
        flat = (beside >= floor[:, None]).any(axis=1)
        if not flat.any():
            continue
        items, here, line = items[flat], here[flat], line[flat]
        local = objective.take(items)
        ahead, behind = (
            walk(local, here, k * line, identified[items], exactly=True) for k in (1, -1)
        )
        middle = here.point + line * (ahead.distance - behind.distance)[:, None] / 2
        level = local.value(middle) >= floor[flat]
        maxima.point[items[level]] = middle[level]


def _release_bystanders(
    objective: Objective, maxima: Maxima, free: Flags, identified: Flags
) -> None:
    """Where several directions are open, a coordinate that need not run off is undetermined."""
    several = maxima.found & ((free & ~identified & (maxima.recession != 0)).sum(axis=1) > 1)
    item, coordinate = np.nonzero(several[:, None] & (maxima.recession != 0))
    if not item.size:
        return
    rows = np.arange(item.size)
    starts, others = _DRAWN_IN * maxima.point[item], free[item]
    starts = np.where(free[item] & (maxima.recession[item] != 0), starts, maxima.point[item])
    starts[rows, coordinate], others[rows, coordinate] = 0.0, False
    idle = newton(objective.take(item), starts, others).value > maxima.value[item] - tol.SAME_HEIGHT
    some_must_run = np.bincount(item, ~idle, len(maxima)) > 0
    idle &= some_must_run[item]
    maxima.null_directions[item[idle], coordinate[idle], coordinate[idle]] = 1.0


def _compare_along_ridges(objective: Objective, maxima: Maxima, identified: Flags) -> None:
    """A standard error that depends on where along a ridge it is measured is withheld."""
    items = np.flatnonzero(maxima.found & maxima.on_ridge & ~maxima.recession.any(axis=1))
    if not items.size:
        return
    point, direction = maxima.point[items], maxima.null_directions[items].sum(axis=2)
    relative = (np.abs(direction) / (1 + np.abs(point))).max(axis=1, keepdims=True)
    step = _ALONG_A_RIDGE * direction / relative
    moved = newton(objective.take(items), point + step, identified[items], max_steps=_RIDGE_STEPS)
    changes = np.abs(moved.se - maxima.se[items]) > tol.SAME_SE * maxima.se[items]
    level = moved.concave & (np.abs(moved.value - maxima.value[items]) < tol.SAME_HEIGHT)
    maxima.nonregular_se[items] = level[:, None] & (direction == 0) & changes


def finish_runs(objective: Objective, maxima: Maxima, identified: Flags) -> None:
    """Go further out where rounding allows, so that the others reach their limits exactly."""
    items = np.flatnonzero(maxima.found & maxima.recession.any(axis=1))
    if not items.size:
        return
    local = objective.take(items)
    further = newton(
        local,
        (maxima.point + maxima.recession)[items],
        identified[items],
        max_steps=_FINISHING_STEPS,
    )
    gain = further.value - maxima.value[items]
    sound = further.concave & (further.decrement < _FINISHED) & (gain >= 0) & (gain < _LAST_GAIN)
    items, further = items[sound], further[sound]
    maxima.recession[items] *= 2
    maxima.point[items], maxima.value[items] = further.point, further.value
    maxima.cov_factor[items] = further.cov_factor
