"""The search for a model. docs/method.md gives the reasons.

Every step adds fits to one pool, in which one number ranks them: −2 log of the posterior.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ..data.experiment import Experiment
from ..models.space import Knowledge
from .excerpt import Excerpt, on_whole
from .multistart import Start, fit_known_form, start_of, ties
from .posterior import Posterior, finished, posterior_of
from .proposers import Catalogue, Proposer
from .score import Fit
from .stepwise import Pool, Stepwise
from .survey.remainder import Remainder
from .survey.sieve import BLOCK
from .survey.subsets import WINDOW, Offer
from .validate import Validation
from .variants import Sensors, explains, held_inputs, other_noises


def search(
    experiment: Experiment,
    knowledge: Knowledge,
    seed: int,
    progress: Callable[[str], None],
    try_hold: bool = False,
) -> Posterior:
    """The likely models among those that agree with `knowledge`. Needs float64."""
    progress("estimating the noise")
    whole = start_of(experiment, knowledge)
    part = _part_of(whole, knowledge)
    first, *others = fit_known_form(part, knowledge, seed)
    pool, catalogue = Pool([first]), Catalogue.of(first, knowledge)

    progress("searching polynomials")
    plain = _descend_given(pool, catalogue)
    if try_hold:
        plain = _try_held_inputs(pool, plain, catalogue)
    if catalogue.open_ended:
        progress("searching other functions")
        _descend(pool, catalogue.widest)
    if Sensors().are_suspect(pool.best):
        progress("checking the sensors")
        _try_sensors(pool, plain, catalogue)

    progress("weighing the models")
    posterior, by_shooting = _weigh(pool, others, catalogue)
    if part is not whole:
        progress("fitting the whole record")
        fit = on_whole(posterior.chosen, *whole)
        propose = _shortlist(catalogue.given, pool)
        pool = Pool([fit], Pool.coarsened(fit) if by_shooting else 1.0)
        _descend(pool, propose)
        posterior, by_shooting = posterior_of(pool), False
    if not by_shooting:
        posterior = finished(posterior)
        if catalogue.open_ended:
            posterior = posterior.completed(Remainder().of(posterior.free))
    return replace(posterior, ties=ties(first, others))


def first_descent(experiment: Experiment, knowledge: Knowledge) -> Fit:
    """The best fit of the given terms under plain noise, in an excerpt if the record is long."""
    first = fit_known_form(_part_of(start_of(experiment, knowledge), knowledge), knowledge, 0)[0]
    return Stepwise().descend(Pool([first]), Catalogue.of(first, knowledge).given)


def _part_of(whole: Start, knowledge: Knowledge) -> Start:
    part = Excerpt().of(whole.problem)
    return whole if part is None else start_of(part, knowledge)


def _shortlist(propose: Proposer, pool: Pool) -> Proposer:
    """Where the offers would need a sieve, only those that have passed the pool's last one."""
    passed = {offer.term for offer in pool.survey.offers} if pool.survey else set()

    def shortlisted(fit: Fit) -> list[Offer]:
        offers = propose(fit)
        return [o for o in offers if o.term in passed] if passed and len(offers) > BLOCK else offers

    return shortlisted


def _descend(pool: Pool, propose: Proposer) -> Fit:
    """Improve the terms, and then the noise, for as long as one helps the other."""
    best = Stepwise().descend(pool, propose)
    if pool.temperature == 1:
        pool.fits += other_noises(best)
    return best if pool.best is best else _descend(pool, propose)


def _descend_given(pool: Pool, catalogue: Catalogue) -> Fit:
    if pool.best.problem.space.inputs and (catalogue.degree or 0) > 1:
        # No survey sees that a plant starts at rest, which speaks most for its linear model.
        Stepwise(rounds=2).descend(pool, replace(catalogue, degree=1).given)
    best = _descend(pool, catalogue.given)
    if pool.temperature == 1 and (values := catalogue.dense(best)):
        # A survey takes the Jacobian from its fit, so a patchwork can hide the law from it.
        anew = Pool([pool.fits[0].refit(best.numbers | values, steps=15)])
        Stepwise(rounds=2).descend(anew, catalogue.given)
        # Where the challenge fails, its terms should not come back as offers in a later search.
        won = anew.best.score() < best.score() - Pool.doubt
        pool.fits += [fit for fit in anew.fits if won or fit.score() < best.score() + WINDOW]
    return best if pool.best is best else _descend(pool, catalogue.given)


def _try_held_inputs(pool: Pool, plain: Fit, catalogue: Catalogue) -> Fit:
    """Search again with the inputs held, unless that is hopeless. Gives the better of the two."""
    for start in held_inputs(plain):
        if pool.score(start) < pool.score(plain) + plain.problem.rows / 2 / pool.temperature:
            held = Pool([start], pool.temperature)
            Stepwise().descend(held, catalogue.given)
            pool.fits += held.fits
            if pool.best is held.best:
                pool.survey, plain = held.survey, held.best
    return plain


def _try_sensors(pool: Pool, plain: Fit, catalogue: Catalogue) -> None:
    """Search again behind each kind of sensor, and keep those that explain the whole misfit."""
    for sensed in (Pool([start]) for start in Sensors().starts(plain)):
        if explains(Stepwise(rounds=3).descend(sensed, catalogue.given)):
            pool.fits += sensed.fits
    if pool.best.problem.sensor:
        _descend(pool, catalogue.widest)


def _weigh(pool: Pool, others: Sequence[Fit], catalogue: Catalogue) -> tuple[Posterior, bool]:
    """The posterior, and whether it is that of a search by shooting."""
    # What is left of the errors' correlation makes the record worth fewer measurements.
    pool.least_temperature = min(pool.best.correlation, Pool.coarsened(pool.best))
    posterior, validation = posterior_of(pool), Validation()
    due = validation.is_due(pool, posterior)
    shot = validation.posterior(pool, posterior, others, catalogue) if due else None
    return shot or posterior, shot is not None
