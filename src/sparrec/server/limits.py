"""Every stated limit. The manual lists them."""

BODY_BYTES = 2**20
BODY_SECONDS = 10  # to send a body
K = 1000
HISTORY = 1000  # events in a request, and likewise of one user from the store
BATCH = 1000  # events, items or ids in a request
FILTER_COLUMNS = 20
BOOSTS, PINS, ANSWER_COLUMNS = 20, 100, 50
CONTEXT_COLUMNS = 20
ITEM_COLUMNS = 200  # and likewise of a user
PLACEMENTS = 200  # in the file, and as many others that requests name
STATS_DAYS = 3660
NOTICES = 20  # in an answer
AUDIENCE_ITEMS = 100
EXPLAINED = 100  # recommended items

OPEN_REQUESTS = 256  # more are shed
CONNECTIONS = 2048
WAITING = 64  # for each of the slower kinds of work
LISTS_AT_ONCE = 64
CACHED_LISTS, LONGEST_CACHED = 20_000, 100  # for each model; items in one
CACHED_RULES, CACHED_RULES_BYTES = 256, 2**26  # likewise
UNRECORDED_ITEMS = 200_000  # of lists that wait for the store
READ_SECONDS, WRITE_SECONDS = 2, 10  # after which the store counts as away
FRESH_SECONDS = 0.05  # for which a look at the store's items holds
CATCH_UP_SECONDS = 1  # that a request waits for another server's change of items
SHUTDOWN_SECONDS = 30
KEEP_ALIVE_SECONDS = 75  # above a load balancer's usual 60, so that it never sends on a connection that is closing
HOURS_AHEAD = 24  # of the server's clock, for a time; one without a zone may be 14 ahead of UTC
