"""A pyfuse3 file system that does nothing, to show what the library costs. It keeps names and sizes."""

import errno
import stat
import sys

import pyfuse3
import trio

_ZEROS = memoryview(bytes(4 << 20))


class Nothing(pyfuse3.Operations):
    def __init__(self):
        self.inodes = {}
        self.names = {pyfuse3.ROOT_INODE: []}
        self.attributes = {pyfuse3.ROOT_INODE: self._new(pyfuse3.ROOT_INODE, stat.S_IFDIR | 0o755)}

    def _new(self, inode, mode):
        made = pyfuse3.EntryAttributes()
        made.st_ino, made.st_mode, made.st_blksize = inode, mode, 128 << 10
        return made

    def _add(self, parent, name, mode):
        inode = self.inodes[parent, name] = len(self.attributes) + 1
        self.names[parent].append(name)
        self.names[inode] = []
        return self.attributes.setdefault(inode, self._new(inode, mode))

    async def lookup(self, parent, name, context):
        if (parent, name) not in self.inodes:
            raise pyfuse3.FUSEError(errno.ENOENT)
        return self.attributes[self.inodes[parent, name]]

    async def getattr(self, inode, context):
        return self.attributes[inode]

    async def mkdir(self, parent, name, mode, context):
        return self._add(parent, name, stat.S_IFDIR | mode)

    async def create(self, parent, name, mode, flags, context):
        made = self._add(parent, name, mode)
        return pyfuse3.FileInfo(made.st_ino), made

    async def open(self, inode, flags, context):
        return pyfuse3.FileInfo(inode)

    async def read(self, inode, offset, size):
        return _ZEROS[: max(min(size, self.attributes[inode].st_size - offset), 0)]

    async def write(self, inode, offset, data):
        self.attributes[inode].st_size = max(self.attributes[inode].st_size, offset + len(data))
        return len(data)

    async def opendir(self, inode, context):
        return inode

    async def readdir(self, inode, start, token):
        for at, name in enumerate(self.names[inode][start:], start + 1):
            if not pyfuse3.readdir_reply(token, name, self.attributes[self.inodes[inode, name]], at):
                return

    async def release(self, inode):
        pass

    releasedir = release


if __name__ == "__main__":
    pyfuse3.init(Nothing(), sys.argv[1], set())
    trio.run(pyfuse3.main)
    pyfuse3.close()
