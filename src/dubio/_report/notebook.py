"""A model and its label issues as a notebook shows them, with the pictures that the run keeps."""

import sys
from collections.abc import Mapping
from html import escape
from typing import Any, ClassVar

import pandas as pd

from dubio._console import one_line, printable
from dubio._report.gallery import Gallery

_CARDS_SHOWN = 12
_MOST_ROWS = 60
_PICTURE = '<img src="data:image/jpeg;base64,{}" alt="" style="width:{side}px;height:{side}px;object-fit:contain">'
# MathJax would otherwise set the text between two dollar signs as a formula.
_PLAIN = 'class="tex2jax_ignore mathjax_ignore"'


class PicturedFrame(pd.DataFrame):
    """A DataFrame that shows the picture of each row's `path`, also after it has been filtered or sorted."""

    _metadata: ClassVar[list[str]] = ["_pictures"]
    _pictures: Mapping[str, str] = {}

    @property
    def _constructor(self) -> type["PicturedFrame"]:
        return PicturedFrame

    def __reduce__(self) -> Any:
        """It is saved as a plain one, which opens without dubio."""
        return pd.DataFrame, (pd.DataFrame(self),)

    def _repr_html_(self) -> str | None:
        if list(self.columns).count("path") != 1 or not self.path.isin(list(self._pictures)).any():
            return pd.DataFrame(self)._repr_html_()  # type: ignore[operator]
        shown = self.head(pd.get_option("display.max_rows") or _MOST_ROWS)
        header = "".join(f"<th>{_text(column)}</th>" for column in ["", "", *shown.columns])
        rows = [
            f"<tr><th>{_text(index)}</th><td>{_picture(self._pictures.get(path), 80)}</td>"
            + "".join(f"<td>{_text(cell)}</td>" for cell in cells)
            + "</tr>"
            for path, (index, *cells) in zip(shown.path, shown.itertuples(name=None), strict=True)
        ]
        more = f"<p>These are the first {len(shown):,} of {len(self):,} rows.</p>" if len(shown) < len(self) else ""
        return (
            f"<div {_PLAIN}><table><thead><tr>{header}</tr></thead><tbody>{''.join(rows)}</tbody></table>{more}</div>"
        )


def with_pictures(issues: pd.DataFrame, gallery: Gallery) -> pd.DataFrame:
    """A script gets a plain DataFrame, as pandas' own tests of equality tell a subclass from one."""
    if "IPython" not in sys.modules or sys.modules["IPython"].get_ipython() is None:
        return issues
    frame = PicturedFrame(issues)
    frame._pictures = _pictures(gallery)
    return frame


def model_html(summary: str, issues: pd.DataFrame, gallery: Gallery) -> str:
    pictures = _pictures(gallery)
    suspects = issues[issues.flagged & issues.path.isin(list(pictures))].drop_duplicates("path").head(_CARDS_SHOWN)
    cards = "".join(
        f'<figure style="margin:0;width:128px;overflow-wrap:anywhere" title="{_text(row.path)}">'
        f"{_picture(pictures[str(row.path)], 128)}"
        f"<figcaption>{_caption(row)}</figcaption></figure>"
        for row in suspects.itertuples()
    )
    return (
        f'<div {_PLAIN}><pre style="white-space:pre-wrap">{escape(printable(summary))}</pre>'
        f'<div style="display:flex;flex-wrap:wrap;gap:12px;margin-top:12px">{cards}</div></div>'
    )


def _caption(row: Any) -> str:
    if hasattr(row, "tag"):
        return f"<b>{_text(row.tag)}</b> looks {'extra' if row.given else 'missing'}"
    return f"Labelled {_text(row.given)}<br>Looks like <b>{_text(row.suggested)}</b>"


def _pictures(gallery: Gallery) -> dict[str, str]:
    return {card.path: card.picture for card in gallery.cards if card.picture}


def _picture(picture: str | None, side: int) -> str:
    return _PICTURE.format(escape(picture), side=side) if picture else ""


def _text(value: object) -> str:
    return escape(one_line(f"{value:.3f}" if isinstance(value, float) else str(value)))
