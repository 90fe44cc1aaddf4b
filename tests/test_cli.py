import sys

from archives import pairs, write_recordio, write_tar, write_tfrecord
from click.testing import CliRunner
from helpers import shell

from headrace._cli import main


def test_index_tells_formats_by_content_and_can_run_again(tmp_path):
    write_tar(tmp_path / "a.tar", pairs([0, 1]))
    write_tar(tmp_path / "b", pairs([0]))
    write_recordio(tmp_path / "c.rec", [(b"abc", 0), (b"", 1)])
    write_tfrecord(tmp_path / "d.tfrecord-0-of-1", [{}])
    for _ in range(2):
        output = shell(sys.executable, "-m", "headrace", "index", "*", cwd=tmp_path)
        assert "a.idx: 2 samples" in output
        assert {path.name: path.read_text() for path in tmp_path.glob("*.idx")} == {
            "a.idx": "v1.2 2\njpg 512 9 0.jpg json 3584 7 0.json\njpg 1536 9 1.jpg json 2560 7 "
            "1.json\n",
            "b.idx": "v1.2 1\njpg 512 9 0.jpg json 1536 7 0.json\n",
            "c.idx": "0\t0\n1\t36\n",
            "d.tfrecord-0-of-1.idx": "0 18\n",
        }


def test_index_names_each_bad_file_and_does_the_rest(tmp_path):
    data = write_tar(tmp_path / "good.tar", pairs([0, 1])).read_bytes()
    (tmp_path / "cut.tar").write_bytes(data[:1540])
    (tmp_path / "notes.txt").write_text("This is no archive at all.")
    out = tmp_path / "new/folder"
    result = CliRunner().invoke(main, ["index", f"{tmp_path}/*", "missing", "-o", str(out)])
    assert result.exit_code == 1
    assert "cut.tar: the archive is cut off inside 1.jpg" in result.output
    assert "notes.txt is not a tar archive" in result.output
    assert "missing cannot be read" in result.output
    assert [path.name for path in out.iterdir()] == ["good.idx"]


def test_index_never_writes_one_file_twice(tmp_path):
    result = CliRunner().invoke(main, ["index", "a/x.tar", "b/x.tar", "-o", str(tmp_path)])
    assert (result.exit_code, "same index" in result.output) == (1, True)
