import pytest

from gangline.executor.output_file import OutputFile

FLUSH = None


@pytest.mark.parametrize(
    ("blocks", "lines"),
    [
        ([b"a", b"b\nc", b"d\r\n\n"], b"ab\ncd\r\n\n"),
        ([b"\r1%", b"\r2%", b"\n"], b"1%\n2%\n"),
        ([b"1%\r", b"2%\r", FLUSH, b"3%\r", b"\n"], b"1%\n2%\n3%\r\n"),
        ([b"\r1%", FLUSH, b"\r2%", FLUSH, b"\ndone", FLUSH], b"1%\n2%\ndone\n"),
    ],
)
def test_a_shared_file_gets_whole_lines_and_a_ranks_own_every_byte(tmp_path, blocks, lines):
    for shared, expected in ((True, lines), (False, b"".join(filter(None, blocks)))):
        path = tmp_path / f"shared-{shared}"
        with path.open("ab") as file:
            output = OutputFile(file.fileno(), shared)
            for block in blocks:
                output.write(block) if block else output.flush()
                assert not shared or path.read_bytes()[-1:] in (b"", b"\n")
            output.flush()
        assert path.read_bytes() == expected
