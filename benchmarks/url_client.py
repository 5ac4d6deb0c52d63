"""One timed piece of work through fsspec, in a new process. It runs under s3fs's Python as under ours.

url_client.py WORK URL COUNT prints the seconds. They leave out imports, and a first request to the store.
"""

import random
import sys
import time

import fsspec

work, url, count = sys.argv[1], sys.argv[2], int(sys.argv[3])
fs, top = fsspec.url_to_fs(url)
generator = random.Random(top.rpartition("/")[2])
BLOCK = 8 << 20


def write(top):
    slowest = 0
    for number, data in enumerate(files):
        began = time.perf_counter()
        with fs.open(f"{top}/{number:05}", "wb") as file:
            file.write(data)
        slowest = max(slowest, time.perf_counter() - began)
    return slowest


if work == "first-byte":
    assert fs.cat_file(top, 0, 1)
    sys.exit()
files = [] if "large" in work else [generator.randbytes(4096) for _ in range(count)]
fs.exists(top.rpartition("/")[0])
started = time.perf_counter()
if work == "write":
    write(top)
elif work == "write-racing":
    print(write(top))
    sys.exit()
elif work == "write-in-transaction":
    import lakefuse

    branch, _, name = url.rpartition("/")
    with lakefuse.ref(branch).transaction("Write") as tx:
        write(str(tx / name))
elif work == "read":
    for number, data in enumerate(files):
        assert fs.cat_file(f"{top}/{number:05}") == data
elif work == "fill-large":
    with fs.open(top, "wb") as file:
        for _ in range(count):
            file.write(generator.randbytes(1 << 20))
elif work == "read-large":
    with fs.open(top, "rb") as file:
        assert sum(map(len, iter(lambda: file.read(BLOCK), b""))) == count << 20
print(time.perf_counter() - started)
