from functools import partial

from gangline.framework.backends.outbox import Outbox
from gangline.protocol.executor_messages import Exec, Go, Piece
from support.waiting import until


def test_calls_go_first_and_bulk_takes_turns_with_no_repeats():
    outbox, sent = Outbox("test"), []
    pieces = [Piece(task_id=task, offset=0, data=b"") for task in "abc"]
    execs = [Exec(task_id="a", exec_id=key, rank=0, command=("ls",)) for key in "xy"]
    for message in (*pieces, *execs, *pieces, *execs, Go(task_id="a")):
        outbox.tell(message, partial(sent.append, message))
    outbox.call(partial(sent.append, "kill"))
    outbox.start()
    until(lambda: len(sent) >= 7)
    outbox.close(wait_s=60)
    assert sent == [Go(task_id="a"), "kill", execs[0], pieces[0], execs[1], *pieces[1:]]
