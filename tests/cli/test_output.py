from gangline.cli.output import print_output
from gangline.views import LogChunk


def chunk(rank, offset, data):
    return LogChunk(attempt=1, rank=rank, offset=offset, data=data)


def test_lines_of_different_ranks_never_mix(capsysbinary):
    print_output(
        [chunk(0, 0, b"ab"), chunk(1, 0, b"\xff\r"), chunk(0, 2, b"c\nd"), chunk(1, 2, b"\n")]
    )
    assert capsysbinary.readouterr().out == b"[0] abc\n[1] \xff\r\n[0] d\n"


def test_a_cut_is_marked(capsys):
    print_output([chunk(0, 0, b"head\n"), chunk(0, 5 + (1 << 30), b"tail\n")])
    assert (
        capsys.readouterr().out == "[0] head\n[0] [gangline: 1 GiB of output cut here]\n[0] tail\n"
    )
