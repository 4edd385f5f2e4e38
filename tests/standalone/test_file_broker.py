from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Empty

from kombu import Connection

from spendcap.standalone.file_broker import Transport


def test_racing_producers_and_consumers_lose_and_repeat_nothing(tmp_path):
    (tmp_path / "0-cut-short-by-a-power-cut.jobs").touch()
    taken = []

    def work(index):
        with Connection(transport=Transport, transport_options={"folder": tmp_path}) as connection:
            queue = connection.SimpleQueue("jobs", no_ack=True)
            for number in range(100):
                queue.put([index, number])
                with suppress(Empty):
                    taken.append(queue.get_nowait().payload)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(work, range(6)))
    with Connection(transport=Transport, transport_options={"folder": tmp_path}) as connection:
        queue = connection.SimpleQueue("jobs", no_ack=True)
        taken += [queue.get_nowait().payload for _ in range(queue.qsize())]
    assert sorted(taken) == [[index, number] for index in range(6) for number in range(100)]
