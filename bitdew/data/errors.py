"""What can be wrong with a path or a range. Each is the usual Python exception too."""

import errno as codes

from bitdew.errors import BitdewError


class StorageError(BitdewError):
    code = ""  # the errno's name, since its number differs between systems


class Missing(StorageError, FileNotFoundError):
    code, errno = "ENOENT", codes.ENOENT


class Exists(StorageError, FileExistsError):
    code, errno = "EEXIST", codes.EEXIST


class NotAFolder(StorageError, NotADirectoryError):
    code, errno = "ENOTDIR", codes.ENOTDIR


class IsAFolder(StorageError, IsADirectoryError):
    code, errno = "EISDIR", codes.EISDIR


class NotEmpty(StorageError, OSError):
    code, errno = "ENOTEMPTY", codes.ENOTEMPTY


class Forbidden(StorageError, PermissionError):
    code, errno = "EACCES", codes.EACCES


class Full(StorageError, OSError):
    code, errno = "ENOSPC", codes.ENOSPC


class DiskFault(StorageError, OSError):
    code, errno = "EIO", codes.EIO


class Unreadable(StorageError, OSError):
    """No holder of a chunk is online."""

    code, errno = "EHOSTUNREACH", codes.EHOSTUNREACH


class UploadLost(StorageError, OSError):
    """The master no longer has what was uploaded for a write, so the write did not happen."""

    code, errno = "ESTALE", codes.ESTALE


class Invalid(StorageError, OSError, ValueError):
    code, errno = "EINVAL", codes.EINVAL


def from_code(code: str, message: str) -> BitdewError:
    kinds = (kind for kind in StorageError.__subclasses__() if kind.code == code)
    return next(kinds, BitdewError)(message)


def from_disk(error: OSError) -> BitdewError:
    full = error.errno in (codes.ENOSPC, codes.EDQUOT, codes.EFBIG)
    return (Full if full else DiskFault)(f"the master cannot store the upload: {error.strerror}")
