"""What a file says about where its image came from."""

from contextlib import suppress

from PIL import ExifTags, Image

from dubio._data.decoding import Picture

_LONGEST_CAMERA = 80  # characters
_MODES = {"1": "black and white", "L": "grey", "LA": "grey with alpha", "P": "palette"}


def mode_of(picture: Picture) -> str:
    return _MODES.get(picture.mode, picture.mode) if isinstance(picture, Image.Image) else "more than 8 bits"


def camera_of(picture: Picture) -> str:
    with suppress(Exception):  # The metadata may be damaged in any way.
        if isinstance(picture, Image.Image):
            make, model = (str(picture.getexif().get(tag, "")) for tag in (ExifTags.Base.Make, ExifTags.Base.Model))
            words = "".join(filter(str.isprintable, f"{make} {model}")).split()
            return " ".join(dict.fromkeys(words))[:_LONGEST_CAMERA]
    return ""
