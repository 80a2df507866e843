"""Variances that maximise a marginal likelihood."""

from jaxtyping import Array, Float

_FASTEST_PACE = 16.0


def least_variance(scale: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The smallest noise that the filter can tell from round-off, for values of size `scale`."""
    return 20 * scale.__array_namespace__().finfo(scale.dtype).eps * scale**2


def rebalance(
    variances: Float[Array, "*shape"],
    pace: Float[Array, "*shape"],
    seen: Float[Array, "*shape"],
    expected: Float[Array, "*shape"],
    limit: float,
) -> tuple[Float[Array, "*shape"], Float[Array, "*shape"]]:
    """One Fellner-Schall update, by a factor of at most `limit`: the new variances and pace.

    The likelihood's slope in a variance is `seen − expected`, and the update multiplies by their
    ratio. That crawls where a variance is nearly negligible, so the ratio is raised to a power
    that doubles while its direction holds. `pace` is that power, signed by the direction.
    """
    xp = variances.__array_namespace__()
    informed = expected > 0
    ratio = xp.where(informed, seen / xp.where(informed, expected, 1), 1)
    change = xp.log(xp.clip(ratio, 1 / limit, limit))
    speed = xp.where(change * pace > 0, 2 * xp.abs(pace), xp.abs(pace) / 4)
    # Close to the maximum, a higher pace would circle it for ever.
    speed = xp.clip(speed, 1, xp.where(xp.abs(change) < 3e-3, 1.5, _FASTEST_PACE)).astype(
        change.dtype
    )
    return variances * xp.clip(xp.exp(speed * change), 1 / limit, limit), xp.sign(change) * speed
