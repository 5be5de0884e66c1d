"""`make broker`: a throwaway Kafka, in the foreground."""

import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from tests.broker import Broker, missing_tools

if missing := missing_tools():
    sys.exit(f"A broker needs Java 17 or later and Maven; not found: {', '.join(missing)}")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with tempfile.TemporaryDirectory(prefix="qtf-broker-") as folder, suppress(KeyboardInterrupt):
    broker, stops = Broker(Path(folder), int(sys.argv[1])), []
    # make passes a signal on, so it can come twice, and an exception within Popen can hang it.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: stops.append(number))
    try:
        broker.start()
        print(f"Kafka is ready at {broker.url('TOPIC')}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        while broker.process.poll() is None and not stops:
            time.sleep(0.1)
        sys.exit(0 if stops else broker.process.returncode)
    except RuntimeError as error:
        sys.exit(str(error))
    finally:
        broker.kill()
