"""Handing a worker files without the mount, whose modes the kernel may hold against the worker's user."""

import os
import stat

from lakefuse.errors import ContentCollected, Corrupt, SourceChanged
from lakefuse.history.diff import walk
from lakefuse.history.links import resolve
from lakefuse.imports.sources import SourceNotAllowed
from lakefuse.lake.lake import Lake
from lakefuse.objects.files import FileReader
from lakefuse.objects.model import Content, Tree
from lakefuse.pipelines.matching import JobCannotRun
from lakefuse.pipelines.messages import CopyOrder


def copy_out(lake: Lake, order: CopyOrder) -> None:
    repo = lake.store.repo_by_id(order.pin.repo_id)
    try:
        found = resolve(repo.objects, lake.resolve(repo, order.pin.commit).root, order.path)
        assert found is not None
        for path, entry in walk(repo.objects, found[1]):
            target = os.path.join(order.target, path).rstrip(b"/")
            if isinstance(entry.data, Tree):
                os.mkdir(target, stat.S_IMODE(entry.mode) | stat.S_IRWXU)
            elif isinstance(entry.data, Content):
                with open(target, "xb") as file:
                    file.writelines(FileReader(repo.objects, entry.data))
                os.chmod(target, entry.mode & 0o777 | stat.S_IRUSR)
                os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns))
            else:
                os.symlink(entry.data, target)
    except (Corrupt, ContentCollected, SourceChanged, SourceNotAllowed) as error:
        raise JobCannotRun(f"{repo.name}/@{order.pin.commit[:8]} cannot be read: {error}") from None
