"""These limits on the size of input are far above real use, and bound time or memory."""

MB = 1 << 20

BATCH_SIZE = 65_536  # rows are read so many at a time, by default
LARGEST_VALUE = 1e100
LONGEST_NAME = 10_000  # bytes; a name is in the key and the value of a Kafka message
LONGEST_RECORD = 32 * MB  # a message, a line, a row, or an item of a file's outer array
MOST_COLUMNS = 50_000  # in CSV
DEEPEST = 100  # levels of JSON
MOST_ROWS = 1_000_000  # that one record may expand to
MOST_TEXT = 256 * MB  # in those rows, where an outer field counts once for each row
FREE_UNPACKING = 128 * MB  # any compressed file may unpack to this size
MOST_INFLATION = 250  # the largest compression ratio of a file that unpacks to more

TOO_LONG = f"over {LONGEST_RECORD // MB} MB long; split it into smaller records"
TOO_DEEP = f"nested over {DEEPEST} levels deep"
TOO_MANY = f"expands to over {MOST_ROWS:,} rows or {MOST_TEXT // MB} MB; split it up"
