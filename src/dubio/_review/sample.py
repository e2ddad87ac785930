"""A review of a random sample of new images, on which the run is certified."""

from pathlib import Path

from dubio._console import quoted
from dubio._errors import DubioError
from dubio._noise.queue import SPOT_CHECK
from dubio._report.decks import card_id, plain_card
from dubio._report.gallery import Card
from dubio._report.page import render_part
from dubio._review.catalogue import Catalogue, File, photo_of
from dubio._review.certifying import Asked, Certifier, Sampling
from dubio._review.fit import Fit
from dubio._review.messages import CardsWanted
from dubio._review.next_steps import steps_after_sample
from dubio._review.session import Listing, Plain, Session
from dubio._review.worker import WAKE
from dubio._run.check_log import SAMPLE_CHECKS_FILE
from dubio._run.folder import load_run
from dubio._run.samples import list_to_sample
from dubio._run.summary import describe_model
from dubio._tag_sets import label_of, tags_in


class SampleSession(Session):
    def __init__(
        self,
        folder: Path,
        device: str,
        images: object,
        max_error: float | None,
        max_miss: tuple[str, ...],
        count: int | None,
        path_column: str | None = None,
        image_root: Path | None = None,
    ) -> None:
        run, saved = load_run(folder)
        max_error = max_error or run.settings.max_error
        run.limited(max_miss).pilot(max_error)  # A limit that cannot be certified is refused now.
        listed = list_to_sample(run, images, path_column, image_root)
        job = Certifier(folder.absolute(), device, listed, max_error, max_miss, count)
        super().__init__(folder, SAMPLE_CHECKS_FILE, job)
        self._sampling, self._asked = Sampling(), dict[str, tuple[File, Asked]]()
        self._worker.tell(WAKE)  # There is no card before it has drawn one.
        self._run, self._catalogue, self._typical = run, Catalogue(run, folder), Fit.of(run, saved).typical

    def outline(self) -> Plain:
        return {
            "sample": True,
            "absent": [],
            "subtitle": describe_model(self._run),
            "steps": steps_after_sample(self.folder),
        }

    def view(self) -> Plain:
        sampling, files = self._sampling, self._catalogue.by_image
        figures = render_part("figures", sampling.figures, sampling.advice, sampling.certified, sampling.skipped)
        return {
            "classes": [
                {"name": name, "typical": [files[image].id for image in self._typical.get(name, [])]}
                for name in self._run.classes
            ],
            "renamed": {},
            "tags": self._run.settings.multi_label,
            "sets": [],
            "waiting": sampling.drawing,
            "parts": {"figures": figures},
        }

    def progress(self) -> Plain:
        counting = self._sampling.checks < len(self.log)
        status = (
            "Drawing the sample…" if self._sampling.checks < 0 else "Saved. Counting…" if counting else "All saved."
        )
        return {"counts": {"checks": len(self._checked())}, "status": status, "heldBack": False}

    def listing(self, wanted: CardsWanted) -> Listing:
        checked = self._checked()
        if wanted.deck == "checks":
            return Listing(Catalogue.named(list(checked.values()), wanted.search))
        files = [file for file, _ in self._asked.values() if file.image not in checked]
        return Listing(files)

    def card(self, file: File, deck: str, reason: str) -> Plain:
        """It does not say how sure the model is, which would invite accepting without a look."""
        asked = self._asked[file.id][1]
        card = Card(file.path, "", asked.guess, 0, "", "", asked.runner_up, image=file.image)
        return plain_card(card, "") | {"reason": SPOT_CHECK}

    def file(self, id: str) -> File | None:
        return self._asked[id][0] if id in self._asked else None

    def photo(self, id: str, side: int) -> bytes:
        if id in self._asked:
            return photo_of(self._asked[id][1].source, side, self._asked[id][1].digest)
        return self._catalogue.photo(self._catalogue.by_id[id], side) if id in self._catalogue.by_id else b""

    def spelled(self, label: str) -> str:
        if self._run.settings.multi_label:
            return label_of(set(tags_in(label)).intersection(self._run.classes))
        if label not in self._run.classes:
            raise DubioError(f"The model has no class {quoted([label])}. Choose No class.")
        return label

    def take(self, news: Sampling) -> None:
        images = [each.image for each in news.asked]
        files = [File(card_id(each.pixel_digest, each.name), each.pixel_digest, each.name) for each in images]
        self._sampling = news
        self._asked = {file.id: (file, each) for file, each in zip(files, news.asked, strict=True)}

    def summary(self) -> str:
        return "\n".join(filter(None, [*map(str, self._sampling.figures), self.problem or self._sampling.advice]))

    def _checked(self) -> dict[str, File]:
        """The newest comes first."""
        files = {file.image: file for file, _ in self._asked.values()}
        return {check.image: files[check.image] for check in reversed(self.standing) if check.image in files}
