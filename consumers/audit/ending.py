"""Finding the end of the chain in a folder, from its last file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...history.migrations import Deployment
from ...schema import Misconfigured
from .files import check_format, read_lines
from .lines import Chain, Entry, Gap, Header, Restore, parse

START_ANEW = "Move the folder away or name another, and the sink starts a new audit."


class End(NamedTuple):
    chain: Chain
    size: int
    """How much of the last file leads up to it."""

    def reaches(self, positions: Mapping[int, int]) -> bool:
        return all(self.chain.positions[each] >= position for each, position in positions.items())


def find_end(paths: Sequence[Path], deployment: Deployment, *, upto: int | None = None) -> End:
    """The end of the whole lines; or the line `upto`, if only the last file goes on after it."""
    chain = Chain([0] * deployment.partitions)
    for path in reversed(paths):
        # A kill can leave a new file without its header. The one before it then counts.
        if size := _follow(chain, path, deployment, upto if path == paths[-1] else None):
            return End(chain, size if path == paths[-1] else 0)
    return End(chain, 0)


def _follow(chain: Chain, path: Path, deployment: Deployment, upto: int | None) -> int:
    """Bring the chain to the end of a file, and return its size without a torn last line.

    Damage in the middle is left for `verify` to name: it is no reason to stop auditing.
    """
    size = whole = 0
    for data in read_lines(path):
        size += len(data)
        if not data.endswith(b"\n"):
            continue
        line = parse(data)
        if upto is not None and (
            chain.number == upto or (line and not whole and line.number > upto)
        ):
            break
        if not whole:
            chain.positions = _check_header(path, line and line.body, deployment).positions
        whole = size
        if not line:
            continue
        if line.number > chain.number:
            chain.number, chain.hash = line.number, line.hash
        match line.body:
            case Entry(partition, position) | Gap(partition, _, position):
                if 0 <= partition < len(chain.positions):
                    chain.positions[partition] = max(chain.positions[partition], position)
            case Restore(_, positions) if len(positions) == len(chain.positions):
                chain.positions = positions
    return whole


def _check_header(path: Path, header: object, ours: Deployment) -> Header:
    if not isinstance(header, Header):
        raise Misconfigured(f"{path} does not start with an audit header. {START_ANEW}")
    check_format(path, header.format)
    if (header.deployment, len(header.positions)) != (ours.id, ours.partitions):
        raise Misconfigured(f"{path} is the audit of another deployment. {START_ANEW}")
    return header
