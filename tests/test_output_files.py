import pytest

from ppmle.errors import OutputError
from ppmle.files import atomic_write, check_writable, write_text


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(28, "No space left"), OutputError)],
)
def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path, failure, raised):
    path = write_text(tmp_path / "report.html", "earlier")
    with pytest.raises(raised), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise failure
    assert path.read_text() == "earlier"
    assert list(tmp_path.iterdir()) == [path]


def test_permissions_are_the_usual_ones_or_the_earlier_files(tmp_path):
    (tmp_path / "plain").write_text("")
    path = write_text(tmp_path / "new", "a")
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    path.chmod(0o640)
    (tmp_path / "link").symlink_to(path)
    write_text(tmp_path / "link", "b")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("b", 0o640)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("", "is a folder"),
        ("no/a.html", "no folder"),
        ("a.doc", r"end in \.html"),
        ("a" * 300 + ".html", "too long"),
    ],
    ids=["folder", "no folder", "ending", "long"],
)
def test_an_unwritable_path_is_named_in_advance(tmp_path, name, message):
    with pytest.raises(OutputError, match=message):
        check_writable(tmp_path / name, suffixes=[".html"])
    check_writable(tmp_path / "fine.html")
    assert list(tmp_path.iterdir()) == []
