"""Copies, bursts, junk and look-alikes made from real photographs, for the audit to find or to leave alone."""

import io
import itertools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import ExifTags, Image, ImageDraw, ImageEnhance, ImageFilter, ImageFont, ImageOps

Random = np.random.Generator
Change = Callable[[Image.Image, Random], Image.Image]


def resized(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.scale(image, random.uniform(0.35, 0.8))


def reencoded(image: Image.Image, random: Random) -> Image.Image:
    image.save(stream := io.BytesIO(), "JPEG", quality=int(random.integers(15, 60)))
    return Image.open(stream)


def cropped(image: Image.Image, random: Random) -> Image.Image:
    """Each side keeps 70% to 95%, anywhere in the image."""
    size = np.array(image.size) * random.uniform(0.7, 0.95, 2)
    corner = (image.size - size) * random.random(2)
    return image.crop((*corner, *(corner + size)))


def mirrored(image: Image.Image, random: Random) -> Image.Image:
    return ImageOps.mirror(image)


def brightened(image: Image.Image, random: Random) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(random.uniform(1.15, 1.5))


def frame(image: Image.Image, random: Random) -> Image.Image:
    """One frame of a hand-held burst: turned by up to 4°, shifted, zoomed, exposed differently, and noisy."""
    size = np.array(image.size) * random.uniform(0.82, 0.92)
    corner = (image.size - size) * random.uniform(0.2, 0.8, 2)
    view = image.rotate(random.uniform(-4, 4), Image.Resampling.BICUBIC).crop((*corner, *(corner + size)))
    pixels = np.asarray(view.resize(image.size)) * random.uniform(0.9, 1.1)
    return _image(pixels + random.normal(0, 3, pixels.shape))


def combined(image: Image.Image, random: Random) -> Image.Image:
    for change in (cropped, mirrored, brightened, resized, reencoded):
        image = change(image, random)
    return image


def padded(image: Image.Image, random: Random) -> Image.Image:
    """Black bars on two sides, as from a video, or a white margin on all four."""
    across, down = (np.array(image.size) * random.uniform(0.08, 0.3)).astype(int).tolist()
    border, colour = [((across, 0), "black"), ((0, down), "black"), ((across, down), "white")][random.integers(3)]
    return ImageOps.expand(image, border, colour)


def turned(image: Image.Image, random: Random) -> Image.Image:
    return image.rotate(90 * random.integers(1, 4), expand=True)


def blank(image: Image.Image, random: Random) -> Image.Image:
    level = random.choice([0, 128, 255, random.integers(256)])
    return _image(level + random.normal(0, random.uniform(0, 2), (image.height, image.width, 3)))


def blurry(image: Image.Image, random: Random) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(min(image.size) * random.uniform(0.01, 0.03)))


def dark(image: Image.Image, random: Random) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(random.uniform(0.05, 0.2))


def static(image: Image.Image, random: Random) -> Image.Image:
    return _image(random.integers(0, 256, (image.height, image.width, 3)))


def scan(random: Random, form: int = 0) -> Image.Image:
    """A page. All pages of one form share their heading, boxes and line spacing, and differ only in their words."""
    layout, page = np.random.default_rng(form), Image.new("RGB", (420, 594), "white")
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(12)
    draw.text((30, 20), _words(layout, 2).upper(), "black", ImageFont.load_default(26))
    for top in np.sort(layout.choice(np.arange(70, 520, 60), 5, replace=False)):
        draw.rectangle((25, top, 395, top + 54), outline="black", width=2)
        for line in range(3):
            draw.text((32, top + 4 + 16 * line), _words(random, random.integers(5, 10))[:58], "black", font)
    skewed = page.rotate(random.uniform(-0.5, 0.5), Image.Resampling.BICUBIC, fillcolor="white")
    return _image(np.asarray(skewed) * random.uniform(0.92, 1) + random.normal(0, 2, (594, 420, 1)))


_OUTLINES = (
    [(80, 40), (176, 40), (236, 90), (206, 120), (186, 104), (186, 226), (70, 226), (70, 104), (50, 120), (20, 90)],
    [(80, 24), (176, 24), (196, 236), (144, 236), (128, 96), (112, 236), (60, 236)],
    [(100, 24), (156, 24), (160, 100), (216, 236), (40, 236), (96, 100)],
)


def product(random: Random, photo: Image.Image, outline: int) -> Image.Image:
    """A garment on white. All of one outline differ only in their colour and a print, which is cut from a photo."""
    image = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(image).polygon(_OUTLINES[outline], tuple(random.integers(0, 220, 3).tolist()))
    image.paste(photo.resize((48, 48)), (104, 46))
    return image


COPIES: tuple[Change, ...] = (resized, reencoded, cropped, mirrored, brightened, frame, combined, padded, turned)
SPOILERS: tuple[Change, ...] = (blank, blurry, dark, static)
TRAITS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "size": lambda image: ImageOps.scale(image, 1.25),
    "shape": lambda image: image.resize((image.width * 4 // 3, image.height)),
    "format": lambda image: image,
    "colour mode": lambda image: image.convert("L"),
    "border": lambda image: ImageOps.expand(ImageOps.crop(image, 6), 6),
    "camera": lambda image: image,
}


def photos(folder: Path) -> pd.DataFrame:
    """A row for each image in class folders. Images with one `origin` are copies of each other."""
    files = sorted(folder.glob("*/*.*"))
    paths = list(map(str, files))
    return pd.DataFrame({"path": paths, "label": [file.parent.name for file in files], "origin": paths, "kind": ""})


def with_copies(table: pd.DataFrame, each: int, out: Path, random: Random) -> pd.DataFrame:
    chosen = table[table.kind == ""].sample(each * len(COPIES), random_state=random)
    return pd.concat([table, _changed(chosen, COPIES, out, random)], ignore_index=True)


def with_junk(table: pd.DataFrame, strangers: pd.DataFrame, each: int, out: Path, random: Random) -> pd.DataFrame:
    """Spoilt photos in place of their originals, stray photos of another subject, and two clumps of similar junk."""
    chosen = table[~table.origin.duplicated(keep=False)].sample(each * len(SPOILERS), random_state=random)
    clump = strangers[strangers.label == random.choice(strangers.label.unique())].sample(2 * each, random_state=random)
    pages = [save(scan(random, form=9), out / f"page-{number}.jpg") for number in range(2 * each)]
    junk = pd.concat(
        [
            _changed(chosen, SPOILERS, out, random),
            strangers.drop(clump.index).sample(each, random_state=random).assign(kind="stray"),
            clump.assign(kind="clump of photos"),
            pd.DataFrame({"path": pages, "kind": "clump of pages"}),
        ]
    )
    junk = junk.assign(origin=junk.path, label=random.choice(table.label, len(junk)))
    return pd.concat([table.drop(chosen.index), junk], ignore_index=True)


def with_traits(paths: pd.Series, out: Path) -> pd.DataFrame:
    """A column for each trait, with the path of each photo once it has that."""
    files: dict[str, list[str]] = {trait: [] for trait in TRAITS}
    (exif := Image.Exif()).update({ExifTags.Base.Make: "Acme", ExifTags.Base.Model: "X1"})
    for (number, path), (trait, change) in itertools.product(enumerate(paths), TRAITS.items()):
        file = out / f"{trait}-{number}.{'png' if trait == 'format' else 'jpg'}"
        change(Image.open(path).convert("RGB")).save(file, quality=92, exif=exif if trait == "camera" else b"")
        files[trait].append(str(file))
    return pd.DataFrame(files)


def bursts(table: pd.DataFrame, frames: int, out: Path, random: Random) -> pd.DataFrame:
    return _changed(table.loc[table.index.repeat(frames)], (frame,), out, random)


def look_alikes(kind: str, count: int, prints: pd.DataFrame, out: Path, random: Random) -> pd.DataFrame:
    """Products or scans in three classes, none of which is a copy of another."""
    classes, sources = np.arange(count) % 3, prints.path.sample(count, random_state=random)
    made = (
        scan(random, label) if kind == "scans" else product(random, Image.open(source), label)
        for label, source in zip(classes, sources, strict=True)
    )
    paths = [save(image, out / f"{kind}-{number}.jpg") for number, image in enumerate(made)]
    return pd.DataFrame({"path": paths, "label": classes.astype(str), "origin": paths, "kind": ""})


def save(image: Image.Image, file: Path) -> str:
    file.parent.mkdir(parents=True, exist_ok=True)
    image.save(file, quality=92)
    return str(file)


def _changed(rows: pd.DataFrame, changes: tuple[Change, ...], out: Path, random: Random) -> pd.DataFrame:
    turns = [changes[number % len(changes)] for number in range(len(rows))]
    paths = [
        save(change(Image.open(path).convert("RGB"), random), out / f"{change.__name__}-{number}.jpg")
        for number, (path, change) in enumerate(zip(rows.path, turns, strict=True))
    ]
    return rows.assign(path=paths, kind=[change.__name__ for change in turns])


def _words(random: Random, count: int) -> str:
    return " ".join("".join(random.choice(list("etaoinshrdlucmfw"), size)) for size in random.integers(2, 10, count))


def _image(pixels: np.ndarray) -> Image.Image:
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
