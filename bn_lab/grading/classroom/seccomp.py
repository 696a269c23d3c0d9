"""The system calls that student code may not make.

Limits hold for one process, and some memory escapes them. So the filter keeps an answer to one
process (threads are allowed), to memory that is counted, and off the network.
"""

import errno
import mmap
from typing import Any

_CLONE_THREAD = 0x10000
_REFUSED = (
    "fork", "vfork", "unshare", "ptrace", "io_uring_setup",
    "socket",  # some families, such as vsock, ignore a network namespace
    "memfd_create", "memfd_secret", "shmget", "semget", "msgget",
    "add_key", "request_key", "keyctl",  # the instructor's kernel keyring has no namespace
)  # fmt: skip


def system_call_filter() -> Any:
    try:
        import pyseccomp as seccomp
    except RuntimeError as error:
        raise OSError("libseccomp is missing: sudo apt install libseccomp2") from error

    rules, refuse = seccomp.SyscallFilter(seccomp.ALLOW), seccomp.ERRNO(errno.EPERM)
    for call in _REFUSED:
        if seccomp.resolve_syscall(seccomp.Arch.NATIVE, call) != -1:  # new to an old libseccomp
            rules.add_rule(refuse, call)
    rules.add_rule(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, _CLONE_THREAD, 0))
    # A filter cannot read clone3's flags. Told that it is missing, libc uses clone.
    rules.add_rule(seccomp.ERRNO(errno.ENOSYS), "clone3")
    shared = mmap.MAP_SHARED | mmap.MAP_ANONYMOUS
    rules.add_rule(refuse, "mmap", seccomp.Arg(3, seccomp.MASKED_EQ, shared, shared))
    return rules
