"""The eligible deployments of a group, as targets. Most requests have the same, so it is kept."""

from collections.abc import Sequence
from functools import lru_cache

from lrp.core.decision import Offer
from lrp.core.prices import Price
from lrp.core.targets import Target
from lrp.gateway.advice import Adviser
from lrp.gateway.eligibility import Catalogue
from lrp.gateway.groups import Deployment, group_of, info_of, order_of, target_of


class Lineup:
    """What a policy is offered, and how its answer maps back to deployments.

    Attributes:
        offers: One for each target, in configured order.
        prices: Each deployment's, by its id.
        ranking: Given positions among the offers, returns the rank of each deployment by its id.
    """

    def __init__(
        self,
        group: Sequence[Deployment],
        eligible: Sequence[Deployment],
        catalogue: Catalogue,
        adviser: Adviser | None,
    ) -> None:
        # A lineup is found by the identity of these, so they must live as long as it does.
        self._infos = [info_of(deployment) for deployment in (*group, *eligible)]
        self.prices: dict[str, Price | None] = {}
        self._places: dict[str, tuple[int, float]] = {}
        offers: dict[Target, Offer] = {}
        for deployment in sorted(eligible, key=order_of):
            can, name = catalogue.abilities(deployment), info_of(deployment)["id"]
            # No window is offered: fit has been judged already, with what is known here.
            offer = Offer(target_of(deployment), can.price, can.images)
            offer = adviser.complete(group_of(deployment), offer) if adviser else offer
            offers.setdefault(offer.target, offer)
            self.prices[name] = offer.price
            self._places[name] = list(offers).index(offer.target), order_of(deployment)
        self.offers = tuple(offers.values())
        configured = [target_of(deployment) for deployment in sorted(group, key=order_of)]
        self.anchor = adviser.anchor(configured) if adviser else configured[0]
        self.ranking = lru_cache(maxsize=256)(self._ranking)

    def _ranking(self, order: tuple[int, ...]) -> dict[str, int]:
        """Rank by target, and within one by the configured `order`. Equal replicas tie."""
        places = {
            name: (order.index(position), own_order)
            for name, (position, own_order) in self._places.items()
            if position in order
        }
        distinct = sorted(set(places.values()))
        return {name: distinct.index(place) + 1 for name, place in places.items()}
