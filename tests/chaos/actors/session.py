"""`turnlog`, whose session consumer can be stopped at the worst moment.

After SIGUSR1 it sends itself SIGSTOP when it has read a sizeable batch and is about to commit it. A
signal from outside would seldom land there.
"""

import os
import signal

from turnlog.cli import main
from turnlog.consumers.session import _Batch

add = _Batch.add


def add_and_stop(batch, partition, claim, entries):
    add(batch, partition, claim, entries)
    if batch.claims[partition].position - claim.position >= 10:
        _Batch.add = add
        os.kill(os.getpid(), signal.SIGSTOP)


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: setattr(_Batch, "add", add_and_stop))
    main()
