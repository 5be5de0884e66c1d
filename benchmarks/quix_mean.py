"""The peer of `benchmarks.streams`: a windowed mean in Quix Streams, from Kafka to Kafka.

    python quix_mean.py BROKER SOURCE DESTINATION MESSAGES

It runs in an environment of its own, and keeps its state in the current folder.
"""

import os
import sys
from datetime import datetime, timedelta
from itertools import count

# It calls its maker's cloud only if these variables tell it to.
for name in [name for name in os.environ if name.lower().startswith("quix")]:
    del os.environ[name]

from quixstreams import Application  # noqa: E402
from quixstreams.dataframe.windows import Mean  # noqa: E402

WINDOW = timedelta(minutes=5)


def event_time(claim, *_):
    return int(1000 * datetime.fromisoformat(claim["time"]).timestamp())


def main(broker, source, destination, messages):
    silent, read = {"enable.metrics.push": False}, count(1)

    def stop_at_the_end(*_):
        if next(read) == int(messages):
            app.stop()

    app = Application(
        broker,
        consumer_group=destination,
        auto_offset_reset="earliest",
        consumer_extra_config=silent,
        producer_extra_config=silent,
        on_message_processed=stop_at_the_end,
        loglevel="ERROR",
    )
    claims = app.dataframe(app.topic(source, timestamp_extractor=event_time))
    means = claims.tumbling_window(WINDOW, grace_ms=WINDOW).agg(mean=Mean("value")).final()
    means.to_topic(app.topic(destination))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
