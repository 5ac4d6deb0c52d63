"""S3's errors, and which of them stands for each of ours."""

import errno

from lakefuse.errors import ContentCollected, LakeError, StoreError

_STATUSES = {
    403: "AccessDenied InvalidAccessKeyId InvalidObjectState RequestTimeTooSkewed SignatureDoesNotMatch",
    404: "NoSuchBucket NoSuchKey NoSuchUpload",
    405: "MethodNotAllowed",
    409: "BucketAlreadyOwnedByYou OperationAborted",
    411: "MissingContentLength",
    412: "PreconditionFailed",
    416: "InvalidRange",
    500: "InternalError",
    501: "NotImplemented",
    503: "ServiceUnavailable",
}
_STATUS_OF = {code: status for status, codes in _STATUSES.items() for code in codes.split()}

_CODE_OF = {
    errno.EACCES: "AccessDenied",
    errno.EPERM: "AccessDenied",
    errno.EROFS: "AccessDenied",
    errno.ENOENT: "NoSuchKey",
    errno.EBUSY: "OperationAborted",
    errno.EEXIST: "OperationAborted",
    errno.EINVAL: "InvalidArgument",
    errno.EISDIR: "InvalidArgument",
    errno.ENOTDIR: "InvalidArgument",
    errno.ENAMETOOLONG: "KeyTooLongError",
    errno.ENOSPC: "ServiceUnavailable",
    errno.EIO: "InternalError",
}


class S3Error(Exception):
    def __init__(self, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.code, self.message, self.headers = code, message, headers or {}
        self.status = _STATUS_OF.get(code, 400)


def as_s3_error(error: LakeError) -> S3Error:
    """Clients retry a status of 500 or more, so a refusal never gets one."""
    is_outage = isinstance(error, StoreError)
    code = "ServiceUnavailable" if is_outage else _CODE_OF.get(error.errno, "InvalidRequest")
    if isinstance(error, ContentCollected):
        code = "InvalidObjectState"  # As for an archived object: it is listed, but cannot be read.
    return S3Error(code, str(error), {"x-lakefuse-error": error.code})


def not_implemented(what: str) -> S3Error:
    return S3Error("NotImplemented", f"the lakefuse gateway does not implement {what}")
