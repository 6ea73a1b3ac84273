"""Make the signals that stop a command raise KeyboardInterrupt, so that it cleans up."""

import signal

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def stop_on_signals() -> None:
    for number in STOP_SIGNALS:
        # Under nohup, SIGHUP is ignored and must stay ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
