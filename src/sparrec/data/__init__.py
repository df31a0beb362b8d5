"""Event logs, catalogues and splits, as flat arrays."""

from sparrec.data.catalog import Attribute, Catalog, Labels, Numbers, Origin, Texts, Vectors
from sparrec.data.event_types import EventType, Stage
from sparrec.data.ids import Ids
from sparrec.data.log import EventLog
from sparrec.data.queries import Queries
from sparrec.data.reading import ReadOptions, ReadReport
