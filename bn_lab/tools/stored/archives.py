"""Reading a small part of a large zip member."""

import io
import struct
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_STORED, ZipFile

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class Window(io.RawIOBase):
    """``size`` bytes of a file from ``start`` on, as a file of their own."""

    def __init__(self, path: Path, start: int, size: int) -> None:
        self._path, self._start, self._size, self._position = path, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        with self._path.open("rb") as file:
            file.seek(self._start + self._position)
            count = file.readinto(memoryview(buffer)[: max(self._size - self._position, 0)])
        self._position += count
        return count


def open_member(archive: ZipFile, name: str) -> IO[bytes]:
    """``ZipFile.open`` seeks by reading, and rejects the checksums that torch may leave out."""
    member = archive.getinfo(name)
    if member.compress_type != ZIP_STORED:
        return archive.open(member)
    path = Path(str(archive.filename))
    header = Window(path, member.header_offset, _LOCAL_HEADER.size).readall()
    start = member.header_offset + len(header) + sum(_LOCAL_HEADER.unpack(header))
    return io.BufferedReader(Window(path, start, member.file_size))
