import base64
import hashlib
import io
import json
import shutil
import subprocess
import traceback
from dataclasses import replace

import numpy as np
import pytest

from orchestrator import Sweep, reproduce
from orchestrator.core.errors import UserError
from orchestrator.core.hashing import digest
from orchestrator.data.download import catalogue, fetching, transfer
from orchestrator.data.download.catalogue import Download
from orchestrator.data.locate import locate
from orchestrator.data.sources import published
from tests.data import benchmark_files as made
from tests.data.loopback import Server

CONTENT = np.random.default_rng(0).bytes(300_000)
MD5 = f"md5:{hashlib.md5(CONTENT).hexdigest()}"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfer, "RETRY_SECONDS", 0)
    server = Server()
    server.files["file.bin"] = CONTENT
    yield server
    server.stop()


def get(server, folder, checksum=MD5, size=300_000):
    item = Download(f"{server.url}/file.bin", "file.bin", size, checksum=checksum)
    transfer.transfer(item, item.url, folder / "file.bin", lambda done, total: None)
    return (folder / "file.bin").read_bytes()


def resumed_at(server):
    return [int(headers.get("Range", "bytes=0-")[6:-1]) for _, headers in server.requests]


def test_cut_connections_are_resumed(server, tmp_path):
    server.cuts = [65_536] * 4
    assert get(server, tmp_path) == CONTENT
    assert resumed_at(server) == [0, 65_536, 131_072, 196_608, 262_144]


def test_a_request_names_this_project(server, tmp_path):
    get(server, tmp_path)
    assert [headers["User-Agent"] for _, headers in server.requests] == ["zsl-orchestrator"]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_only_https_vouches_for_a_file_without_a_checksum(server, tmp_path, monkeypatch):
    assert catalogue.XLSA17.url.startswith("https://")
    pem = tmp_path / "server.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    pem.write_bytes(subprocess.check_output([*make.split(), "-keyout", "-"], stderr=subprocess.DEVNULL))
    secure = Server(pem)
    secure.files = server.files
    with pytest.raises(UserError, match="SSLError"):
        get(secure, tmp_path, checksum=None)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(pem))
    assert get(secure, tmp_path, checksum=None) == CONTENT
    secure.moved_to = server
    with pytest.raises(UserError, match="redirects to plain http"):
        get(secure, tmp_path, checksum=None)
    assert get(secure, tmp_path) == CONTENT
    secure.stop()


def test_a_server_without_ranges_starts_over(server, tmp_path):
    server.ranges, server.cuts = False, [131_072, 65_536]
    assert get(server, tmp_path, checksum=None) == CONTENT


def test_the_next_run_continues_a_failed_one(server, tmp_path):
    server.cuts = [131_072, 0, 0, 0]
    with pytest.raises(UserError, match="131,072 bytes so far are kept"):
        get(server, tmp_path)
    assert not (tmp_path / "file.bin").exists()
    assert get(server, tmp_path) == CONTENT
    assert resumed_at(server)[-1] == 131_072


@pytest.mark.parametrize("left", [CONTENT, b"stale", CONTENT + b"too long"], ids=["whole", "stale", "long"])
def test_whatever_an_earlier_run_left_ends_in_the_right_file(server, tmp_path, left):
    (tmp_path / "file.bin.part").write_bytes(left)
    assert get(server, tmp_path) == CONTENT


@pytest.mark.parametrize(
    ("served", "size", "message"),
    [
        (CONTENT[::-1], 300_000, "md5 checksum"),
        (None, 300_000, "answered 404"),
        (CONTENT, 10, "over 200 bytes"),
    ],
    ids=["checksum", "missing", "oversized"],
)
def test_a_wrong_file_leaves_nothing(server, tmp_path, served, size, message):
    server.files["file.bin"] = served
    with pytest.raises(UserError, match=message):
        get(server, tmp_path, size=size)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def root(server, tmp_path, monkeypatch):
    """An empty data folder. CUB is six classes, and the loopback server is its authors'."""
    source = tmp_path / "source"
    made.write_xlsa17(source / "xlsa17/data/CUB", width=2048)
    server.files["xlsa17.zip"] = made.zipped(made.contents_of(source))
    for row in range(30):
        made.picture(
            tmp_path / f"photos/CUB_200_2011/images/{made.CLASSES[row // 5]}/{row + 1}.png", (row, 0, 0)
        )
    photos = server.files["photos.tgz"] = made.tarred(made.contents_of(tmp_path / "photos"))

    features = replace(catalogue.XLSA17, url=f"{server.url}/xlsa17.zip")
    cub = catalogue.BENCHMARKS["cub"]
    checksum = f"md5:{hashlib.md5(photos).hexdigest()}"
    images = replace(cub.images[0], url=f"{server.url}/photos.tgz", size=len(photos), checksum=checksum)
    monkeypatch.setattr(catalogue, "XLSA17", features)
    monkeypatch.setitem(catalogue.BENCHMARKS, "cub", replace(cub, essentials=(features,), images=(images,)))
    monkeypatch.setitem(published.BY_CLASS_NAMES, digest(made.CLASSES), "cub")
    monkeypatch.setitem(published.COUNTS, "cub", published.Counts(3, 2, 2, 2, 16, 14))
    monkeypatch.setenv("ZSL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.delenv("ZSL_MIRROR", raising=False)
    return tmp_path / "data"


def test_only_what_is_missing_is_fetched(server, root, capsys):
    dataset = locate("cub", None, need_images=False)
    assert (dataset.name, dataset.features.official, dataset.images) == ("cub", True, None)
    output = capsys.readouterr()
    assert not output.out
    assert output.err.index("non-commercial") < output.err.index("Downloading")
    for _ in range(2):
        assert locate("cub", None, need_images=True).images.open(7).getpixel((0, 0)) == (7, 0, 0)
    assert [path for path, _ in server.requests] == ["/xlsa17.zip", "/photos.tgz"]


def test_fetch_gets_what_the_sweep_would_and_leaves_the_images_unread(server, root, tmp_path, monkeypatch):
    def fetch(**options):
        return Sweep("eszsl_cub", workspace=tmp_path / "runs", **options).fetch()

    assert fetch() == {"benchmark cub": root}
    assert [path for path, _ in server.requests] == ["/xlsa17.zip"]
    monkeypatch.setattr("orchestrator.data.images.ImageFiles.fingerprint", lambda _: pytest.fail("read"))
    fetch(set={"backbone.name": "tiny"})
    assert [path for path, _ in server.requests] == ["/xlsa17.zip", "/photos.tgz"]
    assert not (tmp_path / "runs").exists()


def test_a_papers_rows_are_fetched(root, tmp_path, run_main):
    flags = ["--paper", "dsen", "--datasets", "cub", "--frozen", "--workspace", tmp_path / "runs"]
    status, out, _ = run_main(reproduce, *flags, "--fetch", "--json")
    assert (status, json.loads(out)) == (0, {"fetched": {"benchmark cub": str(root)}})
    assert (root / "xlsa17").is_dir()
    assert not (tmp_path / "runs").exists()


def test_an_offline_sweep_without_its_data_names_fetch(server, root, tmp_path):
    server.stop()
    with pytest.raises(UserError, match="with --fetch"):
        Sweep("eszsl_cub", workspace=tmp_path / "runs", local=True).run()


def test_replaced_features_are_no_longer_official(root):
    locate("cub", None, need_images=False)
    made.write_xlsa17(root / "xlsa17/data/CUB", samples={"features": np.zeros((2048, 30))})
    features = locate("cub", None, need_images=False).features
    assert not features.official
    assert "official" not in features.source


def test_other_counts_than_the_published_are_refused(root, monkeypatch):
    monkeypatch.setitem(published.COUNTS, "cub", published.Counts(3, 2, 2, 2, 17, 14))
    with pytest.raises(UserError, match="16 training samples where the published cub has 17"):
        locate("cub", None, need_images=False)


def test_a_plan_fetches_and_writes_nothing(server, root):
    with pytest.raises(UserError, match=r"(?s)would fetch.*xlsa17\.zip.*photos\.tgz"):
        locate("cub", None, need_images=True, fetch=False)
    assert not root.exists()
    assert not server.requests


def test_offline_it_says_what_to_put_where_and_then_uses_it(server, root):
    server.stop()
    with pytest.raises(UserError, match=r"(?s)cannot be reached.*xlsa17\.zip.*photos\.tgz") as caught:
        locate("cub", None, need_images=True)
    assert str(root / "archives") in str(caught.value)
    for name in ("xlsa17.zip", "photos.tgz"):
        (root / "archives" / name).write_bytes(server.files[name])
    dataset = locate("cub", None, need_images=True)
    assert (dataset.name, len(dataset.images), dataset.features.official) == ("cub", 30, False)


def test_a_wrong_archive_at_hand_is_named_and_kept(server, root, tmp_path):
    (tmp_path / "photos.tgz").write_bytes(b"half")
    with pytest.raises(UserError, match=r"photos\.tgz is not the expected file: it has 4 bytes"):
        locate("cub", None, need_images=True, mirror=str(tmp_path))
    assert (tmp_path / "photos.tgz").read_bytes() == b"half"


def test_an_error_page_in_place_of_an_archive_is_fetched_again(server, root):
    archive, server.files["xlsa17.zip"] = server.files["xlsa17.zip"], b"<html>Moved</html>"
    with pytest.raises(UserError, match="not an archive"):
        locate("cub", None, need_images=False)
    server.files["xlsa17.zip"] = archive
    assert locate("cub", None, need_images=False).features.official


def test_a_mirror_gets_its_credentials_and_nobody_else_does(server, root, monkeypatch, capsys):
    monkeypatch.setenv("ZSL_MIRROR", server.url.replace("//", "//ann:hunter2@") + "/zsl/?token=hunter3")
    assert not locate("cub", None, need_images=False).features.official
    path, headers = server.requests[0]
    assert path == "/zsl/xlsa17.zip?token=hunter3"
    assert base64.b64decode(headers["Authorization"].split()[1]) == b"ann:hunter2"

    server.stop()
    malformed = [f"{start}ann:12/hunter2@127.0.0.1:{server.server_port}" for start in ("http://", "")]
    for mirror in (None, *malformed):
        with pytest.raises(UserError) as caught:
            locate("cub", None, need_images=True, mirror=mirror)
        assert "hunter" not in "".join(traceback.format_exception(caught.value))
    assert "hunter" not in capsys.readouterr().err
    assert not any(b"hunter" in content for content in made.contents_of(root).values())


def test_a_terminal_is_asked_before_a_large_download(server, root, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(fetching, "ASK_ABOVE_BYTES", 0)
    monkeypatch.setattr("sys.stdin", Terminal("\ny\n"))
    with pytest.raises(UserError, match="Nothing was downloaded"):
        locate("cub", None, need_images=False)
    assert not server.requests
    assert locate("cub", None, need_images=False).features
    assert locate("cub", None, need_images=True, assume_yes=True).images


def test_domainnet_is_assembled_from_lists_and_archives(server, root, tmp_path, monkeypatch):
    domains = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
    contents = made.contents_of(made.write_domainnet(tmp_path / "lists", domains))
    server.files |= {name: content for name, content in contents.items() if "/" not in name}
    for domain in domains:
        server.files[f"{domain}.zip"] = made.zipped({n: c for n, c in contents.items() if f"{domain}/" in n})
    real = catalogue.BENCHMARKS["domainnet"]
    items = []
    for item in real.essentials:
        name, target = (
            text.replace("w2v_domainnet.npy", "class_vectors.npz") for text in (item.name, item.target)
        )
        items.append(replace(item, url=f"{server.url}/{name}", target=target, exact=False, checksum=None))
    monkeypatch.setitem(catalogue.BENCHMARKS, "domainnet", replace(real, essentials=tuple(items)))
    monkeypatch.setitem(published.COUNTS, "domainnet", published.Counts(2, 2, 2, 2, 72, 36))
    dataset = locate("domainnet", None, need_images=False, assume_yes=True)
    assert (dataset.name, dataset.domains) == ("domainnet", domains)
    assert made.contents_of(root / "domainnet") == contents


def test_the_catalogue_has_domainnets_published_facts(real_data):
    items = {item.name: item for item in catalogue.BENCHMARKS["domainnet"].essentials}
    lines = (real_data / "domainnet-downloads.tsv").read_text().splitlines()[1:]
    assert len(lines) == 18
    for name, url, size, _, sha256 in (line.split("\t") for line in lines):
        assert (items[name].url, items[name].size, items[name].checksum) == (
            url,
            int(size),
            f"sha256:{sha256}",
        )
