"""The sessions that are there from the start, and who uses them."""

APP = "shop"
LANES = 8
"""A writer's concurrent callers. The first appends to sessions that all writers share."""

# Writers go easy on these: a retry is known as one only among a session's last 1,000 events.
SHARED = [(APP, f"crowd{n % 3}", f"shared{n}") for n in range(6)]


def lanes_of(writer):
    return [f"{writer}-{n}" for n in range(LANES)]


def home_of(lane):
    return (APP, lane, "home")


def chats_of(writer):
    """The sessions to which a writer submits runs."""
    return [(APP, f"{writer}-chat{n}", "chat") for n in range(2)]


def sessions_of(writers):
    own = [(*map(home_of, lanes_of(each)[1:]), *chats_of(each)) for each in writers]
    return [*SHARED, *(key for keys in own for key in keys)]


def watched(writers):
    own = [(*map(home_of, lanes_of(each)[1:3]), *chats_of(each)) for each in writers]
    return [*SHARED, *(key for keys in own for key in keys)]
