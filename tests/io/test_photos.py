"""PNG, JPEG, WebP and BMP, and the metadata that they share with TIFF."""

import imagecodecs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from jaxgfa import io

TAGGED = [".png", ".jpg", ".webp", ".tif"]
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def shown(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert(mode))


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.ISOSpeedRatings: 6400}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    exif.load(exif.tobytes())  # Pillow writes directories to TIFF only from a parsed block
    exif[ExifTags.Base.Copyright] = "© Zoë".encode()
    return exif


@pytest.mark.parametrize("samples", [2, 3, 4])
def test_png_keeps_16_bits_and_alpha(tmp_path, noise, rewrite, samples):
    data, path = noise((5, 6, samples), "u2"), tmp_path / "a.png"
    path.write_bytes(imagecodecs.png_encode(data))
    assert_array_equal(io.read(path).data, data[..., 0] if samples == 2 else data[..., :3])
    assert_array_equal(imagecodecs.png_decode(rewrite(path).read_bytes()), data, strict=True)


@pytest.mark.parametrize("mode", ["L", "P", "RGB"])
def test_png_keeps_a_transparent_colour(tmp_path, noise, rewrite, mode):
    image, path = Image.fromarray(noise((5, 6, 3))).convert(mode), tmp_path / "a.png"
    image.save(path, transparency=image.getpixel((0, 0)))
    assert not io.read(path).split_mask()[0, 0, 0, 0]
    assert_array_equal(shown(rewrite(path), "RGBA"), shown(path, "RGBA"))


def test_png_keeps_text_and_gamma(tmp_path, rewrite):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Title", "細胞")
    chunks.add(b"gAMA", (50_000).to_bytes(4))
    Image.new("L", (2, 2)).save(tmp_path / "a.png", pnginfo=chunks)
    with Image.open(rewrite(tmp_path / "a.png")) as image:
        assert image.info == {"Title": "細胞", "gamma": 0.5}


def test_png_finds_an_orientation_after_the_pixels(tmp_path, noise):
    data = noise((2, 3))
    encoded = imagecodecs.png_encode(data)
    with (tmp_path / "a.png").open("wb") as file:
        file.write(encoded[:-12])
        PngImagePlugin.putchunk(file, b"eXIf", camera_exif(6).tobytes()[6:])
        file.write(encoded[-12:])
    assert_array_equal(io.read(tmp_path / "a.png").data, np.rot90(data, -1))


@pytest.mark.parametrize("suffix", [".png", ".webp", ".bmp", ".tif"])
def test_alpha_is_apart_from_the_colours_and_unchanged(tmp_path, noise, suffix):
    data = noise((5, 6, 4))
    data[0, 0, 3] = 0
    Image.fromarray(data).save(tmp_path / "a.png")
    picture = io.read(tmp_path / "a.png")
    io.write(tmp_path / f"b{suffix}", 255.0 - picture.data, like=picture)
    expected = np.dstack([255 - data[..., :3], data[..., 3]])
    assert_array_equal(shown(tmp_path / f"b{suffix}", "RGBA"), expected)


@pytest.mark.parametrize(
    "case", ["P.png", "P.bmp", "P.tif", "1.png", "1.bmp", "1.tif", "CMYK.jpg", "CMYK.tif"]
)
def test_other_colour_models_are_read_as_shown(tmp_path, noise, case):
    mode, path = case.partition(".")[0], tmp_path / case
    Image.frombytes("CMYK", (6, 5), noise(120)).convert("RGB" if mode == "P" else mode).convert(
        mode
    ).save(path)
    expected = shown(path, "L" if mode == "1" else "RGB")
    assert_allclose(io.read(path).data, expected, atol=1)


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
def test_a_profile_for_inks_is_not_put_on_rgb(tmp_path, suffix):
    Image.new("CMYK", (2, 2)).save(tmp_path / f"a{suffix}", icc_profile=ICC)
    assert io.read(tmp_path / f"a{suffix}").icc is None


def test_a_palette_is_written_in_full_colour(tmp_path, noise):
    Image.new("P", (30, 30)).save(tmp_path / "a.png")
    data = noise((30, 30, 3))
    io.write(tmp_path / "b.png", data, like=io.read(tmp_path / "a.png"))
    assert_array_equal(shown(tmp_path / "b.png"), data)


@pytest.mark.parametrize("suffix", TAGGED)
@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_output_is_shown_the_same_way_up(tmp_path, noise, rewrite, suffix, orientation):
    path = tmp_path / f"a{suffix}"
    xmp = b'<x tiff:Orientation="%d"/>' % orientation
    Image.fromarray(noise((5, 8, 3))).save(path, exif=camera_exif(orientation), xmp=xmp)
    assert_array_equal(io.read(path).data, shown(path))
    assert_allclose(shown(rewrite(path)), shown(path), atol=12)


@pytest.mark.parametrize("source", TAGGED)
@pytest.mark.parametrize("target", TAGGED)
def test_profile_exif_and_resolution_are_carried(tmp_path, rewrite, source, target):
    path = tmp_path / f"a{source}"
    Image.new("RGB", (4, 2)).save(path, icc_profile=ICC, exif=camera_exif(6), dpi=(300, 150))
    with Image.open(rewrite(path, target)) as image:
        exif = image.getexif()
        assert image.info["icc_profile"] == ICC
        assert exif[ExifTags.Base.Copyright].encode("latin-1").decode() == "© Zoë"
        assert exif.get_ifd(ExifTags.IFD.Exif) == {ExifTags.Base.ISOSpeedRatings: 6400}
        assert exif.get_ifd(ExifTags.IFD.GPSInfo) == {ExifTags.GPS.GPSLatitudeRef: "N"}
        if ".webp" not in (source, target):
            assert image.info["dpi"] == pytest.approx((150, 300), abs=0.1)


@pytest.mark.parametrize("suffix", [".png", ".webp", ".tif"])
def test_xmp_is_carried_there_and_back(tmp_path, rewrite, suffix):
    Image.new("L", (2, 2)).save(tmp_path / "a.jpg", xmp=b"<x/>")
    with Image.open(rewrite(rewrite(tmp_path / "a.jpg", suffix), ".jpg")) as image:
        assert image.info["xmp"] == b"<x/>"


def test_jpeg_keeps_its_comment_and_survives_bad_exif(tmp_path, rewrite):
    Image.new("L", (2, 2)).save(tmp_path / "a.jpg", comment="note", exif=b"Exif\0\0nonsense")
    with Image.open(rewrite(tmp_path / "a.jpg")) as image:
        assert image.info["comment"] == b"note"


def test_jpeg_keeps_fine_colour_detail(tmp_path, noise):
    data = noise((32, 32, 3))
    io.write(tmp_path / "a.jpg", data)
    assert np.std(shown(tmp_path / "a.jpg") - data.astype(float)) < 3


@pytest.mark.parametrize("suffix", [".png", ".webp"])
def test_an_animation_is_refused(tmp_path, noise, suffix):
    first, second = map(Image.fromarray, noise((2, 5, 6, 3)))
    first.save(tmp_path / f"a{suffix}", save_all=True, append_images=[second])
    with pytest.raises(io.FileError, match="animation of 2 frames"):
        io.read(tmp_path / f"a{suffix}")
