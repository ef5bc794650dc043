"""A report replaces and deletes only the files that it wrote, and that nobody has edited."""

from pathlib import Path

import pytest

from orchestrator.core.errors import UserError
from orchestrator.reports.build import check_paper_report, write_report
from orchestrator.reports.folder import RECORD, ReportFolder

FIRST = {"report.tex": b"one", "tables/a.md": b"a", "tables/b.md": b"b"}
SECOND = {"report.tex": b"two", "tables/a.md": b"A", "figures/c.png": b"c"}


def contents(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != RECORD]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


@pytest.fixture
def out(tmp_path):
    ReportFolder(tmp_path / "out").write(FIRST)
    return tmp_path / "out"


def test_a_rerun_replaces_our_files_and_removes_our_stale_ones(out):
    (out / "tables/mine.md").write_bytes(b"mine")
    ReportFolder(out).write(SECOND)
    assert contents(out) == {**SECOND, "tables/mine.md": b"mine"}


def test_figures_that_were_kept_are_still_ours(out):
    ReportFolder(out).write(SECOND)
    ReportFolder(out).write(FIRST, keep_figures=True)
    assert contents(out) == {**FIRST, "figures/c.png": b"c"}
    ReportFolder(out).write(FIRST)
    assert contents(out) == FIRST


def test_a_stale_file_that_was_edited_stays(out):
    (out / "tables/b.md").write_bytes(b"edited")
    ReportFolder(out).write(SECOND)
    assert contents(out) == {**SECOND, "tables/b.md": b"edited"}


@pytest.mark.parametrize("name", ["tables/a.md", "figures/c.png", RECORD])
def test_an_edited_or_foreign_file_stops_the_report_before_anything_changes(out, name):
    (out / name).parent.mkdir(exist_ok=True)
    (out / name).write_bytes(b"mine")
    before = contents(out)
    with pytest.raises(UserError, match=rf"(?s){name}.*--out"):
        ReportFolder(out).write(SECOND)
    assert (contents(out), (out / name).read_bytes()) == (before, b"mine")


def test_a_link_is_the_users(out, tmp_path):
    (out / "report.tex").rename(tmp_path / "thesis.tex")
    (out / "report.tex").symlink_to(tmp_path / "thesis.tex")
    with pytest.raises(UserError, match=r"report\.tex"):
        ReportFolder(out).write(SECOND)
    assert (out / "report.tex").is_symlink()


@pytest.mark.parametrize("files_written", range(5))
def test_an_interrupted_report_does_not_block_the_next(out, monkeypatch, files_written):
    rename, allowed = Path.replace, iter(range(files_written))

    def interrupted(self, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return rename(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", interrupted)
        ReportFolder(out).write(SECOND)
    ReportFolder(out).write(FIRST)
    assert contents(out) == FIRST


def test_a_report_without_a_record_is_the_users_and_the_default_place_moves_on(out):
    assert ReportFolder.first_free(out).path == out
    (out / RECORD).unlink()
    with pytest.raises(UserError, match=r"report\.tex"):
        ReportFolder(out).write(SECOND)
    beside = ReportFolder.first_free(out)
    beside.write(SECOND)
    assert ReportFolder.first_free(out).path == beside.path == out.with_name("out-2")
    assert contents(out) == FIRST


def test_the_early_check_knows_every_file_of_a_papers_report(finished, tmp_path):
    files = write_report(finished.store, tmp_path, paper="dsen", tables=["4"])
    (tmp_path / "figures/logo.png").write_bytes(b"mine")
    check_paper_report(tmp_path, "dsen", ["4"])
    for file in files:
        ours = file.read_bytes()
        file.write_bytes(b"edited")
        with pytest.raises(UserError, match=file.name):
            check_paper_report(tmp_path, "dsen", ["4"])
        file.write_bytes(ours)
