from dataclasses import replace

from gangline.cli.render import rank_output
from gangline.cli.render.rank_output import print_output
from gangline.client.output_text import output_text
from gangline.protocol.api_types import LogChunk


def chunk(rank, offset, data):
    return LogChunk(attempt=1, rank=rank, offset=offset, data=data)


def test_lines_of_different_ranks_never_mix(capsysbinary):
    print_output(
        [chunk(0, 0, b"ab"), chunk(1, 0, b"\xff\r"), chunk(0, 2, b"c\nd"), chunk(1, 2, b"\n")]
    )
    assert capsysbinary.readouterr().out == b"[0] abc\n[1] \xff\r\n[0] d\n"


def test_a_cut_is_marked(capsys):
    print_output([chunk(0, 0, b"head\n"), chunk(0, 5 + (1 << 30), b"tail\n")])
    mark = "[gangline: 1 GiB of output cut here: only its start and end are kept]"
    assert capsys.readouterr().out == f"[0] head\n[0] {mark}\n[0] tail\n"


def test_the_python_clients_text_marks_cuts_and_problems():
    chunks = [chunk(0, 0, b"he"), None, chunk(0, 1026, b"tail\n"), LogChunk(problem="gone")]
    assert output_text(chunks).splitlines() == [
        "he",
        "[gangline: 1 KiB of output cut here: only its start and end are kept]",
        "tail",
        "[gangline: gone]",
    ]


def test_late_output_of_an_earlier_attempt_is_no_cut(capsys):
    print_output(
        [chunk(0, 0, b"a\n"), replace(chunk(0, 0, b"b\n"), attempt=2), chunk(0, 2, b"c\n")]
    )
    assert capsys.readouterr().out == "[0] a\n[0] b\n[0] c\n"


def shown(capsys, *pieces, ranks=2, raw=False):
    """What is on the screen when the pieces have arrived, before the stream ends."""
    seen, offsets = [], {}

    def stream():
        for piece in pieces:
            if piece:
                rank, data = piece
                yield replace(chunk(rank, offsets.get(rank, 0), data), ranks=ranks)
                offsets[rank] = offsets.get(rank, 0) + len(data)
            else:
                yield None
        seen.append(capsys.readouterr().out)

    print_output(stream(), raw)
    return seen[0]


def test_a_progress_bar_shows_its_latest_update(capsys):
    pieces = [(0, b"\repoch 1"), None, (0, b"\repoch 2"), None]
    assert shown(capsys, *pieces) == "\r[0] epoch 1\r[0] epoch 2"


def test_a_line_of_another_rank_does_not_overwrite_a_progress_bar(capsys):
    pieces = [(0, b"\r10%"), None, (1, b"hello\n"), (0, b"\r20%"), None, (0, b"\n")]
    assert shown(capsys, *pieces) == "\r[0] 10%\n[1] hello\n\r[0] 20%\n"


def test_a_lone_ranks_unfinished_line_is_shown_at_once(capsys):
    assert (
        shown(capsys, (0, b"a\n\nloading"), (0, b"..."), ranks=1) == "[0] a\n[0] \n[0] loading..."
    )


def test_an_overdue_line_is_shown_and_repeated_whole_after_an_interruption(capsys, monkeypatch):
    monkeypatch.setattr(rank_output, "_HOLD_S", 0)
    pieces = [(0, b"loading"), None, (1, b"hello\n"), (0, b" done\n")]
    assert shown(capsys, *pieces) == "[0] loading\n[1] hello\n[0] loading done\n"
    assert shown(capsys, *pieces, raw=True).endswith("hello\nloading done\n")


def test_a_lone_ranks_raw_output_is_exact(capsysbinary):
    data = b"\xff\r\n\r\0no line end"
    print_output([replace(chunk(0, 0, data), ranks=1)], raw=True)
    assert capsysbinary.readouterr().out == data


def test_nested_progress_bars_of_a_gang_never_move_the_cursor_up(capsys):
    inner = b"\n\rinner\x1b[A"
    pieces = [(0, b"\router"), None, (1, b"result\n"), (0, inner), None, (0, b"\x1b[A"), None]
    assert shown(capsys, *pieces) == "\r[0] outer\n[1] result\n\r[0] inner"
