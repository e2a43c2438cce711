"""Makes a database from a list of octree files."""

import random
from collections.abc import Sequence

from jcaffe.cli.converting import store
from jcaffe.cli.octree_files import read_octree
from jcaffe.data.convert import record_key
from jcaffe.data.lists import under
from jcaffe.data.threads import thread_map
from jcaffe.errors import DataError, located
from jcaffe.formats.database import Record, new_database
from jcaffe.formats.files import read_bytes
from jcaffe.ocnn.feeds import octree_record
from jcaffe.octree.batching import difference
from jcaffe.octree.encoding import MAGIC, octree_bytes, parse_octree


def store_octrees(root: str, listed: Sequence[tuple[str, int]], target: str, backend: str, seed: int | None) -> None:
    """Makes a database of the files with these names and labels. They are shuffled unless `seed` is None."""
    listed = list(listed) if seed is None else random.Random(seed).sample(listed, len(listed))
    first = read_octree(under(root, listed[0][0]))

    def record(number: int) -> Record:
        name, label = listed[number]
        contents = read_bytes(path := under(root, name), DataError)
        with located(path):
            if mismatch := difference(octree := parse_octree(contents), first):
                raise DataError(f"the octree {mismatch}")
        contents = contents if contents.startswith(MAGIC) else octree_bytes(octree)  # O-CNN reads no older form
        return record_key(number, name), octree_record(contents, label)

    with new_database(target, backend) as draft:
        store(draft, thread_map(record, range(len(listed))), len(listed))
