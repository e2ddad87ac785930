"""`dubio audit`: the image issues of a data set, without training."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dubio._audit.issues import IMAGE_ISSUES_FILE, ImageIssue, issue_table
from dubio._audit.remarks import describe_audit
from dubio._console import counted, note
from dubio._data.dataset import Dataset
from dubio._data.faults import describe_faults
from dubio._data.tables import write_csv
from dubio._errors import DubioError
from dubio._files import claimed, replacing_in, writing
from dubio._models.loading import load_backbone
from dubio._processes import from_main, require_same_input
from dubio._report.cards import files_gallery
from dubio._report.findings import audit_page
from dubio._report.page import check_replaceable, with_relative_files
from dubio._run.auditing import audit_dataset
from dubio._run.fitting import pretrained_extractor
from dubio._run.folder import RECORD_FILE
from dubio._settings import TrainSettings

PAGE_FILE = "audit.html"
_HEADER = b"path,issue,score,related"


@contextmanager
def audit_destination(folder: Path) -> Iterator[None]:
    """An earlier audit may be replaced, and nothing else."""

    def check() -> None:
        if folder.is_file():
            raise DubioError(f"{folder} is a file, but an audit is a folder. Choose another --out.")
        if (folder / RECORD_FILE).exists():
            raise DubioError(f"{folder} holds a run, which has its own audit. Choose another --out.")
        check_replaceable(folder / PAGE_FILE, "audit", "--out")
        if (table := folder / IMAGE_ISSUES_FILE).is_file() and _HEADER not in table.read_bytes()[:100]:
            raise DubioError(f"{table} exists, and `dubio audit` did not write it. Choose another --out.")

    with writing(folder):
        from_main(check)
    with claimed(folder, [IMAGE_ISSUES_FILE, PAGE_FILE]):
        yield


def audit_data(dataset: Dataset, settings: TrainSettings, folder: Path | None) -> list[ImageIssue]:
    require_same_input(dataset.fingerprint())
    size = counted(len(set(dataset.images.names)), "image")
    size += f" in {counted(len(dataset.classes), 'class')}" if dataset.classes else " without labels"
    note("\n".join([f"Found {size}.", *describe_faults(dataset.skipped), *dataset.notes]))
    backbone = load_backbone(settings.model, settings.image_size)
    extractor = pretrained_extractor(backbone, replace(settings, tune=False), dataset.images)
    audit = audit_dataset(dataset, extractor)[1]
    issues, lines = audit.issues, describe_audit(audit.issues, audit.notes.remarks, grouped=False)
    note("\n".join(lines))

    def write(folder: Path) -> None:
        page = audit_page(dataset, files_gallery(dataset), issues, f"{size}, as {settings.model} sees them.", lines)
        with replacing_in(folder) as new:
            (new / PAGE_FILE).write_text(with_relative_files(page, folder), "utf-8")
            with (new / IMAGE_ISSUES_FILE).open("w", encoding="utf-8", newline="") as file:
                write_csv(issue_table(issues), file)

    if folder:
        from_main(lambda: write(folder))
    return issues
