"""Decoding against Pillow, and resizing and tiling against transformers' processors."""

import random
import struct
import zlib

import numpy as np
import pytest
import transformers as hf
from PIL import Image, ImageOps
from transformers.image_transforms import convert_to_rgb

from tests.support.programs import probe
from tests.support.vision import file_of, picture


def views_of(paths, **tower):
    requests = [dict(image=str(path), out=f"{path}.rgb", **tower) for path in paths]
    results = []
    for request, reply in zip(requests, probe("views_probe", requests), strict=True):
        sizes = reply.get("sizes")
        results.append(np.fromfile(request["out"], np.uint8).reshape(-1, *sizes[0], 3) if sizes else reply["error"])
    return results


def with_alpha(image):
    return Image.merge("RGBA", [*image.split(), picture(9).convert("L")])


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return dict(exif=exif)


IMAGE = picture(0)
FILES = {
    "rgb.png": (IMAGE, {}),
    "grey.png": (IMAGE.convert("L"), {}),
    "grey-alpha.png": (with_alpha(IMAGE).convert("LA"), {}),
    "bits.png": (IMAGE.convert("1"), {}),
    "palette.png": (IMAGE.quantize(16), {}),
    "palette-clear.png": (IMAGE.quantize(16), dict(transparency=3)),
    "alpha.png": (with_alpha(IMAGE), {}),
    "rgb.jpeg": (IMAGE, {}),
    "progressive.jpeg": (IMAGE, dict(progressive=True, subsampling=0)),
    "grey.jpeg": (IMAGE.convert("L"), {}),
    "cmyk.jpeg": (Image.merge("CMYK", with_alpha(IMAGE).split()), {}),
    "lossy.webp": (IMAGE, {}),
    "alpha.webp": (with_alpha(IMAGE), dict(lossless=True)),
    **{f"turned-{way}.{kind}": (IMAGE, turned(way)) for way in range(2, 9) for kind in ("jpeg", "png", "webp")},
}


def test_every_kind_of_file_has_pillows_pixels(tmp_path):
    paths = [tmp_path / name for name in FILES]
    for path, (image, options) in zip(paths, FILES.values(), strict=True):
        image.save(path, **options)
    for path, views in zip(paths, views_of(paths), strict=True):
        expected = convert_to_rgb(ImageOps.exif_transpose(Image.open(path)), return_numpy=True)
        assert views[0].shape == expected.shape and np.abs(views[0] - expected.astype(int)).max() <= 1, path.name


def png_that_claims(width, height):
    whole = bytearray(file_of(IMAGE))
    whole[16:24] = struct.pack(">II", width, height)
    whole[29:33] = struct.pack(">I", zlib.crc32(whole[12:29]))
    return bytes(whole)


def flipped_byte(whole):
    return whole[:200] + bytes([whole[200] ^ 0xFF]) + whole[201:]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "it is empty"),
        (b"<html>404</html>", "not a PNG, JPEG or WebP"),
        (file_of(IMAGE, "gif"), "not a PNG, JPEG or WebP"),
        (file_of(IMAGE)[:-300], "damaged PNG"),
        (flipped_byte(file_of(IMAGE)), "damaged PNG"),
        (file_of(IMAGE, "jpeg")[:-300], "damaged JPEG"),
        (file_of(IMAGE, "jpeg")[:100], "damaged JPEG"),
        (file_of(IMAGE, "webp")[:-100], "damaged WebP"),
        (file_of(IMAGE, "webp", save_all=True, append_images=[picture(1)]), "no video"),
        (png_that_claims(50_000, 50_000), "50000 x 50000 pixels, and the limit is 100 million"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_cause(contents, cause, tmp_path):
    (tmp_path / "image").write_bytes(contents)
    assert cause in views_of([tmp_path / "image"])[0]


def idefics3_views(processor, image):
    return processor(image, return_tensors="pt")["pixel_values"][0].permute(0, 2, 3, 1)


def qwen_views(processor, image):
    result = processor(image, return_tensors="pt")
    _, rows, columns = result["image_grid_thw"][0].tolist()
    patches = result["pixel_values"].view(rows // 2, columns // 2, 2, 2, 3, 2, 16, 16)[:, :, :, :, :, 0]
    return patches.permute(0, 2, 5, 1, 3, 6, 4).reshape(1, 16 * rows, 16 * columns, 3)


def gemma3_views(processor, image):
    return processor(image, return_tensors="pt")["pixel_values"].permute(0, 2, 3, 1)


def gemma4_views(processor, image):
    result = processor(image, return_tensors="pt")
    columns, rows = (result["image_position_ids"][0].max(0).values + 1).tolist()
    patches = result["pixel_values"][0, : rows * columns].view(rows, columns, 16, 16, 3)
    return patches.transpose(1, 2).reshape(1, 16 * rows, 16 * columns, 3)


BYTES = dict(do_rescale=False, do_normalize=False)
QWEN_SIZE = dict(shortest_edge=65536, longest_edge=300_000)
PROCESSORS = {
    "idefics3": (lambda: hf.Idefics3ImageProcessor(**BYTES), idefics3_views, (0, 14, 2, 364)),
    "idefics3-whole": (
        lambda: hf.Idefics3ImageProcessor(do_image_splitting=False, **BYTES), idefics3_views, (0, 14, 2, 364),
    ),
    "qwen": (lambda: hf.Qwen2VLImageProcessor(patch_size=16, size=QWEN_SIZE, **BYTES), qwen_views, (1, 16, 2, 0)),
    "gemma3": (lambda: hf.Gemma3ImageProcessor(**BYTES), gemma3_views, (2, 14, 4, 224)),
    "gemma4": (lambda: hf.Gemma4ImageProcessor(**BYTES), gemma4_views, (3, 16, 3, 0)),
}  # fmt: skip


def assert_same_views(processor, their_views, tower, folder, sizes, tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(len(sizes))]
    for index, size in enumerate(sizes):
        picture(index, *size).save(paths[index], compress_level=1)
    fields = dict(zip(("processor", "patch_side", "merge_side", "view_side"), tower, strict=True))
    for path, size, ours in zip(paths, sizes, views_of(paths, folder=str(folder), **fields), strict=True):
        theirs = their_views(processor, Image.open(path)).numpy()
        assert ours.shape == theirs.shape and np.array_equal(ours, theirs), size


@pytest.mark.parametrize("name", PROCESSORS)
def test_views_have_the_processors_very_bytes(name, tmp_path):
    make, their_views, tower = PROCESSORS[name]
    make().save_pretrained(tmp_path)
    draw = random.Random(0)
    sizes = [(1, 1), (364, 364), (400, 3), (2, 390), (1500, 900), (272, 528)]
    sizes += [(draw.randint(5, 900), draw.randint(5, 900)) for _ in range(8)]
    assert_same_views(make(), their_views, tower, tmp_path, sizes, tmp_path)


def test_so_do_those_of_the_real_smolvlm(smolvlm, tmp_path):
    processor = hf.AutoImageProcessor.from_pretrained(smolvlm, **BYTES)
    assert_same_views(processor, idefics3_views, (0, 16, 4, 512), smolvlm, [(640, 480), (300, 2500)], tmp_path)
