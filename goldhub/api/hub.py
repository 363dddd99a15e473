"""`goldhub.Hub`, composed of one mixin per topic."""

from goldhub.api.accuracy import Accuracy
from goldhub.api.archives import Archives
from goldhub.api.changes import Changes
from goldhub.api.documents import Documents
from goldhub.api.exports import Exports
from goldhub.api.job_control import JobControl
from goldhub.api.lineage import Lineage
from goldhub.api.mastering import Mastering
from goldhub.api.matching import Matching
from goldhub.api.operations import Operations
from goldhub.api.projects import Projects
from goldhub.api.quality import Quality
from goldhub.api.relationships import Relationships
from goldhub.api.statistics import Statistics
from goldhub.api.stewardship import Stewardship


class Hub(
    Mastering,
    Matching,
    Stewardship,
    Statistics,
    Accuracy,
    Quality,
    Relationships,
    Documents,
    Archives,
    Exports,
    Changes,
    Projects,
    JobControl,
    Operations,
    Lineage,
):
    """A project and its database: the Python equivalent of the commands. Instances are thread-safe."""
