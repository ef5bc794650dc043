import stat
import zipfile

import pytest

from orchestrator.core.errors import UserError
from orchestrator.data.download import unpacking
from tests.data.benchmark_files import contents_of, tarred, zipped

FORMATS = pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tgz", tarred)])


def assert_refused(folder, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        unpacking.unpack(folder / name, "set", folder / "out")
    assert [file.name for file in folder.iterdir()] == [name]


@FORMATS
def test_what_a_killed_run_left_is_not_kept(tmp_path, name, pack):
    (tmp_path / name).write_bytes(pack({"./set/a/b.txt": b"new", "README": b"beside it"}))
    (tmp_path / ".out.unpacking/set").mkdir(parents=True)
    (tmp_path / ".out.unpacking/set/half.txt").write_text("old")
    unpacking.unpack(tmp_path / name, "set", tmp_path / "out")
    assert contents_of(tmp_path / "out") == {"a/b.txt": b"new"}


@FORMATS
@pytest.mark.parametrize("member", ["../escaped", "set/../../escaped", "..\\escaped", "{folder}/escaped"])
def test_nothing_is_written_outside(tmp_path, name, pack, member):
    members = {"set/fine": b"", member.format(folder=tmp_path): b"x"}
    assert_refused(tmp_path, name, pack(members), "outside the folder")


def test_links_are_refused(tmp_path_factory):
    assert_refused(tmp_path_factory.mktemp("tar"), "a.tgz", tarred({"set/link": "../.."}), "is a link")
    link = zipfile.ZipInfo("set/link")
    link.external_attr = stat.S_IFLNK << 16
    assert_refused(tmp_path_factory.mktemp("zip"), "a.zip", zipped({link: b"../.."}), "is a link")


@FORMATS
def test_expansion_is_limited(tmp_path, monkeypatch, name, pack):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", 1000)
    assert_refused(tmp_path, name, pack({"set/zeros": bytes(1_000_000)}), "expands to more than")
    monkeypatch.setattr(unpacking, "MAX_MEMBERS", 2)
    assert_refused(tmp_path, name, pack({f"set/{number}": b"" for number in range(3)}), "limit of 2 members")


@FORMATS
@pytest.mark.parametrize("keep", [0, 100, -4])
def test_a_truncated_archive_is_never_taken_as_finished(tmp_path, name, pack, keep):
    content = pack({"set/a": bytes(range(256)), "set/b": b"last"})
    assert_refused(tmp_path, name, content[:keep], "damaged")


@FORMATS
def test_another_archive_is_named_as_such(tmp_path, name, pack):
    assert_refused(tmp_path, name, pack({"other/a": b""}), "no folder set/")
