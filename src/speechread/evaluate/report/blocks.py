"""The report's tables and images. Every string is plain text, which the template escapes."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class TableCell(NamedTuple):
    text: str
    detail: str = ""  # in small print below the text
    tone: str = ""  # "better" or "worse"
    shade: float = 0.0  # from 0 to 1, in a matrix


@dataclass(frozen=True)
class TableBlock:
    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | TableCell]]
    text_columns: int = 1  # the remaining columns are numeric
    folded: bool = False
    style: str = ""  # or "matrix"


@dataclass(frozen=True)
class ImageBlock:
    title: str
    caption: str
    image: bytes
    media_type: str = "image/svg+xml"
    folded: bool = False

    @property
    def uri(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.image).decode()}"


ReportBlock = TableBlock | ImageBlock
