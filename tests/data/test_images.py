import pickle
import shutil
import struct
import zlib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from orchestrator.core.errors import DataError
from orchestrator.core.hashing import digest
from orchestrator.data import images, limits
from orchestrator.data.images import ImageFiles, read_image


def noise(seed, width=40, height=30):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), dtype=np.uint8))


def write(folder, count):
    folder.mkdir(exist_ok=True)
    for seed in range(count):
        noise(seed).save(folder / f"{seed}.png")
    return [f"{seed}.png" for seed in range(count)]


def problems_of(files):
    with pytest.raises(DataError) as caught:
        files.fingerprint()
    return caught.value.problems


@pytest.mark.parametrize(
    ("mode", "colour", "name", "expected"),
    [
        ("L", 100, "a.png", (100, 100, 100)),
        ("1", 1, "a.png", (255, 255, 255)),
        ("I;16", 100 * 257, "a.png", (100, 100, 100)),
        ("I;16", 100 * 257, "a.tif", (100, 100, 100)),
        ("I;16", 100 * 257, "a.pgm", (100, 100, 100)),
        ("P", (10, 20, 30), "a.gif", (10, 20, 30)),
        ("RGBA", (0, 0, 0, 0), "a.png", (255, 255, 255)),
        ("LA", (0, 51), "a.png", (204, 204, 204)),
        ("CMYK", (0, 255, 255, 0), "a.JPG", (255, 0, 0)),
    ],
)
def test_every_mode_comes_out_as_rgb(tmp_path, mode, colour, name, expected):
    Image.new(mode, (8, 8), colour).save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert (image.mode, image.getpixel((4, 4))) == ("RGB", expected)


def write_deep(folder, peaks, dtype=np.uint16):
    """An image for each peak, with that value in its corner and half of it elsewhere."""
    for number, peak in enumerate(peaks):
        pixels = np.full((4, 4), peak / 2, dtype)
        pixels[0, 0] = peak
        Image.fromarray(pixels).save(folder / f"{number}.tif")
    return [f"{number}.tif" for number in range(len(peaks))]


def corners(files):
    return [files.open(row).getpixel((0, 0))[0] for row in range(len(files))]


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_images_share_one_scale(tmp_path, bits, remembering):
    white = 2**bits - 1
    paths = write_deep(tmp_path, [white // 5, white])
    for files in (ImageFiles(tmp_path, paths), ImageFiles(tmp_path, paths)):  # checked, then remembered
        assert (corners(files), files.white_level()) == ([51, 255], white)
    assert read_image(tmp_path / paths[0], white_level=white).getpixel((0, 0)) == (51, 51, 51)


def test_the_scale_is_in_the_fingerprint_unless_it_is_the_full_range(tmp_path):
    files = ImageFiles(tmp_path, write_deep(tmp_path, [4095]))
    of_content = digest(np.array([files.identity(0)], np.uint64))
    assert files.fingerprint() != of_content
    assert replace(files, stated_white_level=65535.0).fingerprint() == of_content


@pytest.mark.parametrize(
    ("peaks", "dtype", "cause", "white", "expected"),
    [
        ([4095, 65535], np.uint16, "nearly black", 4095.0, [255, 255]),
        ([0.2, 1.0], np.float32, "unknown range", 1.0, [51, 255]),
        ([-100, 1000], np.int32, "unknown range", 1000.0, [0, 255]),
        ([20_000, 100_000], np.int32, "unknown range", 100_000.0, [51, 255]),
    ],
)
def test_an_unclear_scale_must_be_stated(tmp_path, peaks, dtype, cause, white, expected):
    files = ImageFiles(tmp_path, write_deep(tmp_path, peaks, dtype))
    (problem,) = problems_of(files)
    assert cause in problem
    assert "white_level" in problem
    assert corners(replace(files, stated_white_level=white)) == expected


def test_colour_of_16_bits_is_read_only_where_it_fills_them(tmp_path):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    for value in (1000, 60_000):  # Pillow cannot write such a file
        header = chunk(b"IHDR", struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0))
        pixels = chunk(b"IDAT", zlib.compress(struct.pack(">BHHH", 0, value, value, value)))
        (tmp_path / f"{value}.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""))
    assert corners(ImageFiles(tmp_path, ["60000.png"])) == [234]
    assert "16 bits a colour" in problems_of(ImageFiles(tmp_path, ["1000.png"]))[0]


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (4, 4), (10, 20, 30)).save(tmp_path / "a.png", transparency=0)
    assert read_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize("min_side", [None, 20])
def test_boxes_refer_to_the_upright_image(tmp_path, name, min_side):
    upright = Image.new("RGB", (400, 200), "blue")
    upright.paste("red", (240, 0, 400, 96))
    exif = Image.Exif()
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
    assert read_image(tmp_path / name).size == (400, 200)
    crop = read_image(tmp_path / name, (240, 0, 400, 96), min_side)
    assert crop.size == ((40, 24) if min_side and name == "a.jpg" else (160, 96))
    assert np.asarray(crop).mean(axis=(0, 1)) == pytest.approx((255, 0, 0), abs=12)


@pytest.mark.parametrize("min_side", [1, 25, 26, 50, 51, 101, 500])
def test_shrinking_keeps_the_side_asked_for(tmp_path, min_side):
    noise(0, 301, 201).save(tmp_path / "a.jpg")
    assert min(min_side, 201) <= min(read_image(tmp_path / "a.jpg", min_side=min_side).size)


def test_boxes_are_pixel_edges_and_nan_is_the_whole_image(tmp_path):
    boxes = np.array([[2, 3, 12, 8], [np.nan] * 4, [-1, 0, 41, 30]])
    files = pickle.loads(pickle.dumps(ImageFiles(tmp_path, write(tmp_path, 1) * 3, boxes)))
    assert np.array_equal(files.open(0), np.asarray(noise(0))[3:8, 2:12])
    assert np.array_equal(files.open(1), noise(0))
    assert np.array_equal(files.open(2), noise(0))


def test_all_problems_come_at_once_with_file_row_and_cause(tmp_path):
    paths = [*write(tmp_path, 3), "gone.png", "cut.jpg", "empty.png", "text.jpg", "icon.png"]
    noise(0, 300, 300).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:-500])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.jpg").write_text("<html>404</html>")
    noise(0).save(tmp_path / "icon.png", format="ICO")
    boxes = np.full((len(paths), 4), np.nan)
    boxes[1:3] = (0, 0, 80, 20), (5, 5, 5, 9)
    causes = ["outside", "is empty", "missing", "truncated", "is empty", "not an image", "not an image"]
    problems = problems_of(ImageFiles(tmp_path, paths, boxes))
    for row, (problem, cause) in enumerate(zip(problems, causes, strict=True), 1):
        assert problem.startswith(f"{paths[row]} (row {row + 1}): ")
        assert cause in problem


def test_too_many_pixels_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(DataError, match="limit of 1,000 pixels"):
        read_image(tmp_path / write(tmp_path, 1)[0])


def test_one_image_on_both_sides(tmp_path, remembering):
    paths = [*write(tmp_path, 2), "copy.png"]
    noise(0).save(tmp_path / "copy.png")
    held_out = np.array([False, True, True])
    plain = ImageFiles(tmp_path, paths).fingerprint()
    (problem,) = problems_of(ImageFiles(tmp_path, paths, held_out=held_out))
    assert "copy.png (row 3)" in problem
    assert "0.png (row 1)" in problem
    boxes = np.array([[0, 0, 9, 9], [0, 0, 9, 9], [9, 9, 20, 20]])
    assert ImageFiles(tmp_path, paths, boxes, held_out).fingerprint() != plain


def test_the_fingerprint_follows_content_alone(tmp_path):
    first = ImageFiles(tmp_path / "a", write(tmp_path / "a", 3)).fingerprint()
    moved = [str((tmp_path / "b" / p).rename(tmp_path / f"x{p}")) for p in write(tmp_path / "b", 3)]
    assert ImageFiles(tmp_path / "elsewhere", moved).fingerprint() == first
    assert ImageFiles(tmp_path, moved[::-1]).fingerprint() != first


def test_an_earlier_check_counts_until_a_file_changes(tmp_path, monkeypatch, remembering, findings):
    files = ImageFiles(tmp_path, write(tmp_path, 3))
    first = files.fingerprint()
    with monkeypatch.context() as patch:
        patch.setattr(images, "decode_image", lambda *_: pytest.fail("an image was decoded"))
        assert files.fingerprint() == first
    (record,) = findings.iterdir()
    whole = record.read_bytes()
    for damaged in (b"", whole[:50], whole[:-30] + bytes(30), whole.replace(b"seal", b"meal")):
        record.write_bytes(damaged)
        assert files.fingerprint() == first
    noise(9, 41).save(tmp_path / "1.png")
    assert files.fingerprint() != first


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, remembering, findings):
    files = ImageFiles(tmp_path, write(tmp_path, 3))
    first = files.fingerprint()
    shutil.rmtree(findings)
    findings.write_text("not a folder")
    assert files.fingerprint() == first
