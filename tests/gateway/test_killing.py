import itertools
import random
import threading

import pytest
from botocore.exceptions import BotoCoreError

from tests.support.mounts import eventually


@pytest.mark.slow
def test_nothing_acknowledged_is_lost_when_a_gateway_is_killed(gateways, minio_store, lakes):
    repo, acknowledged, numbers = lakes(store=minio_store).repo(), [], itertools.count()

    def content(number):
        return random.Random(number).randbytes((100, 100_000, 1_000_000)[number % 3])

    def write(s3):
        with pytest.raises(BotoCoreError):
            for number in numbers:
                s3.put_object(Bucket="hr", Key=f"main/{number}", Body=content(number))
                acknowledged.append(number)

    for more in (1, 7, 20):
        gateway, goal = gateways(minio_store), len(acknowledged) + more
        writers = [threading.Thread(target=write, args=(gateway.client(),)) for _ in range(4)]
        for writer in writers:
            writer.start()
        eventually(lambda goal=goal: len(acknowledged) >= goal, 60)
        gateway.kill()
        for writer in writers:
            writer.join()
    repo.commit("main")
    files = repo.files()
    assert set(map(str, acknowledged)) <= set(files)
    assert all(data == content(int(name)) for name, data in files.items())
