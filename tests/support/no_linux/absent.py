"""What the standard library has on Linux, and lacks on macOS."""

ABSENT = {
    "os": """
        O_DIRECT O_NOATIME O_PATH O_TMPFILE ST_NOATIME ST_NODEV ST_NODIRATIME ST_NOEXEC copy_file_range
        eventfd fdatasync getresgid getresuid getxattr listxattr memfd_create pidfd_open pipe2 posix_fadvise
        posix_fallocate removexattr sched_getaffinity sched_setaffinity setns setxattr splice unshare waitid
    """,
    "select": "epoll",
    "signal": "pidfd_send_signal sigtimedwait sigwaitinfo",
    "time": "CLOCK_BOOTTIME",
}
