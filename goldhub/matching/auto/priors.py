"""What is assumed about each role of a column before any data is seen."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from goldhub.common.arrays import IntArray
from goldhub.matching.auto.comparison_levels import CONTAINED, DIFFERENT, LEVEL_COUNT, SAME
from goldhub.matching.auto.encoded_records import FloatArray


class Role(IntEnum):
    """What a column says about an entity. Where columns must be dropped, later roles go first."""

    NAME = 0  # of an organisation, product, work or location
    GIVEN_NAME = 1  # or a person's full name
    FAMILY_NAME = 2
    BIRTH_DATE = 3
    GENERATION = 4  # Jr, Sr
    IDENTIFIER = 5  # one per entity: a national id, VAT id or barcode
    EMAIL = 6
    PHONE = 7
    ADDRESS = 8
    LOCALITY = 9  # a city, postcode or coordinate
    CODE = 10  # few entities share one, but an entity may have several
    TEXT = 11
    YEAR = 12
    DATE = 13
    QUANTITY = 14
    CATEGORY = 15

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


class RolePrior(NamedTuple):
    change_rate: float  # the probability that two records of one entity have wholly different values
    strength: float  # the prior's pseudo-count as a multiple of the match count; data overrules a small one
    related_share: float  # the probability that two related entities, such as relatives, have one value
    context_share: float  # the same for two entities that agree in some other column


ROLE_PRIORS = {
    Role.NAME: RolePrior(0.01, 0.5, 0.05, 0.01),
    Role.GIVEN_NAME: RolePrior(0.01, 0.2, 0.03, 0.01),
    Role.FAMILY_NAME: RolePrior(0.04, 0.02, 0.8, 0.07),
    Role.BIRTH_DATE: RolePrior(0.01, 0.2, 0.03, 0.01),
    Role.GENERATION: RolePrior(0.005, 1.5, 0.03, 0.01),
    Role.IDENTIFIER: RolePrior(0.005, 0.5, 0.005, 0.005),
    Role.EMAIL: RolePrior(0.2, 0.02, 0.1, 0.07),
    Role.PHONE: RolePrior(0.3, 0.02, 0.5, 0.2),
    Role.ADDRESS: RolePrior(0.15, 0.02, 0.95, 0.2),
    Role.LOCALITY: RolePrior(0.1, 0.02, 0.95, 0.07),
    Role.CODE: RolePrior(0.12, 0.02, 0.5, 0.07),
    Role.TEXT: RolePrior(0.04, 0.02, 0.8, 0.07),
    Role.YEAR: RolePrior(0.12, 0.02, 0.8, 0.07),
    Role.DATE: RolePrior(0.4, 0.02, 0.8, 0.07),
    Role.QUANTITY: RolePrior(0.15, 0.02, 0.8, 0.07),
    Role.CATEGORY: RolePrior(0.3, 0.02, 0.8, 0.07),
}
# An entity has one value for life, which its relatives do not share.
STABLE_ROLES = Role.GIVEN_NAME, Role.BIRTH_DATE, Role.GENERATION, Role.IDENTIFIER
PERSON_ROLES = Role.GIVEN_NAME, Role.FAMILY_NAME, Role.BIRTH_DATE
LOCATION_ROLES = Role.ADDRESS, Role.LOCALITY
# Many entities share a value, so agreement supports other evidence and identifies nothing alone.
CONTEXT_ROLES = Role.YEAR, Role.DATE, Role.QUANTITY, Role.CATEGORY

# The distribution of levels among matches whose values are not wholly different.
_LEVEL_SHARES = np.zeros(LEVEL_COUNT)
_LEVEL_SHARES[SAME:CONTAINED] = 60, 5, 7, 2, 1, 2, 2, 1, 0.4
_LEVEL_SHARES[CONTAINED:DIFFERENT] = 4, 2, 0.7, 2, 1, 0.5, 0.3, 0.2, 0.5, 0.3, 0.2, 0.3, 0.2, 0.15, 0.1, 0.1
_LEVEL_SHARES /= _LEVEL_SHARES.sum()


def get_role_priors(roles: IntArray) -> np.recarray:
    """Return the fields of `RolePrior` as arrays over columns."""
    rows = [ROLE_PRIORS[Role(role)] for role in roles.tolist()]
    return np.array(rows, [(name, float) for name in RolePrior._fields]).view(np.recarray)


def build_prior_m(change_rates: FloatArray) -> FloatArray:
    """Return the prior m probabilities, [column, level], for each column's rate of wholly different values."""
    m = np.outer(1 - change_rates, _LEVEL_SHARES)
    m[:, DIFFERENT] = change_rates
    return m
