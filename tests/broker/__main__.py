"""`make broker`: a throwaway Kafka, in the foreground."""

import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from tests.broker import Broker, missing_tools

if missing := missing_tools():
    sys.exit(f"A broker needs Java 17 or later and Maven; not found: {', '.join(missing)}")
signal.signal(signal.SIGTERM, signal.default_int_handler)
with tempfile.TemporaryDirectory(prefix="qtf-broker-") as folder, suppress(KeyboardInterrupt):
    broker = Broker(Path(folder), int(sys.argv[1]))
    try:
        broker.start()
        print(f"Kafka is ready at {broker.url('TOPIC')}. Ctrl-C stops it and deletes its data.")
        sys.stdout.flush()
        sys.exit(broker.process.wait())
    except RuntimeError as error:
        sys.exit(str(error))
    finally:
        broker.kill()
