"""Handlers for extended attributes: users' own, and those that are actions and queries."""

import errno
import os

import pyfuse3
from pyfuse3 import RequestContext

from lakefuse.errors import FileError
from lakefuse.mount import control
from lakefuse.mount.control import XATTR_PREFIX
from lakefuse.mount.dispatch import Changing, Reading, handler
from lakefuse.mount.inodes import KernelInodes, require_current
from lakefuse.mount.operation_runner import OperationRunner
from lakefuse.mount.permissions import Permissions, caller_of
from lakefuse.mount.virtual import Virtual
from lakefuse.operations.call import Call
from lakefuse.staging import posix
from lakefuse.staging.nodes import Node


def _require_user_namespace(name: bytes) -> None:
    # "Not supported", unlike "no such attribute", makes `ls -l` stop asking about ACLs and labels.
    if not name.startswith(b"user."):
        raise pyfuse3.FUSEError(errno.EOPNOTSUPP)


def _require_readable(node: Node) -> None:
    if not node.handles:
        require_current(node)


class XattrHandlers(pyfuse3.Operations):
    runner: OperationRunner
    inodes: KernelInodes
    permissions: Permissions

    def _call(self, node: Node | Virtual, context: RequestContext) -> Call | None:
        if isinstance(node, Virtual):
            return node.call(caller_of(context))
        with Reading(node.workspace) as workspace:
            require_current(node)
            if not node.is_attached:
                raise FileError(errno.ENOENT)
            return control.call_on(self.runner, workspace, caller_of(context), node.path())

    @handler
    def getxattr(self, inode: int, name: bytes, context: RequestContext) -> bytes:
        _require_user_namespace(name)
        node = self.inodes[inode]
        if name.startswith(XATTR_PREFIX) and (call := self._call(node, context)):
            return control.query_by_xattr(self.runner, call, os.fsdecode(name.removeprefix(XATTR_PREFIX)))
        if isinstance(node, Node):
            _require_readable(node)
            with Reading(node.workspace):
                self.permissions.use(node, os.R_OK, context)
            if (value := dict(node.entry.xattrs).get(name)) is not None:
                return value
        raise FileError(errno.ENODATA)

    @handler
    def listxattr(self, inode: int, context: RequestContext) -> list[bytes]:
        node = self.inodes[inode]
        if isinstance(node, Virtual):
            return []
        with Reading(node.workspace):
            _require_readable(node)
            self.permissions.see(node, context)
            return [name for name, _ in node.entry.xattrs]

    @handler
    def setxattr(self, inode: int, name: bytes, value: bytes, context: RequestContext) -> None:
        if not name.startswith(XATTR_PREFIX):
            self._change(inode, name, value, context)
        elif call := self._call(node := self.inodes[inode], context):
            action = os.fsdecode(name.removeprefix(XATTR_PREFIX))
            control.act_by_xattr(self.runner, call, node, action, value)
        else:
            raise FileError(errno.EINVAL)

    @handler
    def removexattr(self, inode: int, name: bytes, context: RequestContext) -> None:
        self._change(inode, name, None, context)

    def _change(self, inode: int, name: bytes, value: bytes | None, context: RequestContext) -> None:
        _require_user_namespace(name)
        node = self.inodes[inode]
        if isinstance(node, Virtual):
            raise FileError(errno.EOPNOTSUPP)
        with Changing(node.workspace):
            self.permissions.use(node, os.W_OK, context)
            posix.set_xattr(node, name, value)
