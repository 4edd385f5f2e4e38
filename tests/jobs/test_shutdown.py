import signal

from spendcap.jobs import shutdown


def test_a_sigterm_to_a_pool_process_takes_effect_after_its_turn():
    handled = []
    before = signal.signal(signal.SIGTERM, lambda number, frame: handled.append(number))
    try:
        with shutdown.watching() as told_to_stop:
            assert not told_to_stop()
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGTERM)
            assert (told_to_stop(), handled) == (True, [])
        assert handled == [signal.SIGTERM]
        with shutdown.watching() as told_to_stop:
            assert not told_to_stop()  # only this process was meant
    finally:
        signal.signal(signal.SIGTERM, before)
