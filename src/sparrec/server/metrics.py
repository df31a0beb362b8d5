"""What Prometheus reads."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        own = self.registry = CollectorRegistry()
        ProcessCollector(registry=own)
        self.requests = Counter("sparrec_requests", "Answered requests", ["route", "status"], registry=own)
        self.seconds = Histogram("sparrec_request_seconds", "Time to answer", ["route"], buckets=SECONDS, registry=own)
        self.open = Gauge("sparrec_open_requests", "Requests under way", registry=own)
        self.batches = Histogram(
            "sparrec_batch_size", "Lists made together", buckets=(1, 2, 4, 8, 16, 32, 64), registry=own
        )
        self.lists = Counter("sparrec_lists", "Served lists", ["model"], registry=own)
        self.cached = Counter("sparrec_cached_lists", "Lists that needed no pass of the model", registry=own)
        self.unrecorded = Counter("sparrec_unrecorded_lists", "Lists that found no room to wait in", registry=own)
        self.events = Counter("sparrec_events", "Newly stored events", registry=own)
        self.files = Counter("sparrec_model_files", "New model files", ["model", "outcome"], registry=own)
        self.store_up = Gauge("sparrec_store_up", "Whether the store answers", registry=own)
