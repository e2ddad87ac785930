"""The public model.

Only what predicting needs is imported here. The rest takes seconds, so each method imports its own.
"""

import functools
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from dubio._arrays import Array
from dubio._audit.issues import issue_table
from dubio._commands.embed import embed
from dubio._commands.predict import predict
from dubio._console import note, warn
from dubio._data.checks import Check, new_class_names
from dubio._data.cleaned import check_destination
from dubio._data.corrections import lay_checks_over
from dubio._data.draws import Draw, find_drawn_files
from dubio._data.manifest import ClassFinder, Manifest
from dubio._data.matching import History
from dubio._data.paths import is_path
from dubio._data.readers import image_folder, is_source, list_images
from dubio._data.readers.options import ReadOptions
from dubio._data.readers.sequences import as_list
from dubio._data.reading import mapped_manifest
from dubio._data.sample import SavedModel, read_to_certify, read_to_score, read_to_tune
from dubio._data.unlabelled import unlabelled_folder
from dubio._errors import ArgumentError, DubioError
from dubio._head_cache import HeadCache
from dubio._inference.predictor import Predictor
from dubio._processes import from_main
from dubio._report.gallery import Gallery
from dubio._report.notebook import model_html, with_pictures
from dubio._run.check_log import read_checks
from dubio._run.folder import Saved
from dubio._run.monitor_log import MonitorLog
from dubio._run.options import Reading
from dubio._run.run import Refutation, Run
from dubio._run.samples import list_to_sample, read_draws, with_draw
from dubio._run.summary import describe_run, figures_of
from dubio._run.tag_run import NO_CROPS_FOR_TAGS
from dubio._settings import (
    DEFAULT_BINS,
    AnswerSettings,
    VoteRule,
    column_name,
    switch,
    user_path,
    validated,
)

if TYPE_CHECKING:
    from dubio._run.monitoring import Monitoring

PathLike = str | os.PathLike[str]
LabelMap = Mapping[Any, Any]
MissRates = Mapping[Any, float] | Sequence[str]
_MOST_PREDICTORS = 16
# These are not kept in the model, which could then no longer be pickled or copied.
_SETTING_UP, _CHECKING = threading.Lock(), threading.Lock()


class Model:
    """A trained classifier. Get one from `train` or `load`, not from its constructor.

    Example:
        >>> model = dubio.load("runs/shop")
    """

    def __init__(self, _run: Run, _gallery: Gallery, _saved: Saved | None, _device: str) -> None:
        self._run, self._gallery, self._saved, self._device = _run, _gallery, _saved, _device
        self._predictors: dict[AnswerSettings, tuple[Run, Predictor]] = {}
        self._own_draws: list[Draw] = []
        self._shown: dict[tuple[str, str], str] = {}
        self._head_cache: HeadCache | None = None
        self._home: Saved | None = None  # the whole run, once a shipped copy has become the saved one
        self._monitor_log = MonitorLog()

    def __repr__(self) -> str:
        return f"<dubio.Model {self._run.settings.model!r}, {len(self.classes)} classes>"

    def _repr_html_(self) -> str:
        return model_html(self.summary(), self._run.label_issues(), self._gallery)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictors": {}, "_head_cache": None}

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the probabilities.

        Example:
            >>> model.classes
            ['blue', 'green', 'red']
        """
        return list(self._run.classes)

    def summary(self) -> str:
        """Say in plain words how good the model and its labels are.

        Returns:
            The text that `dubio train` prints.

        Example:
            >>> text = model.summary()
        """
        return describe_run(self._run)

    def label_issues(self) -> pd.DataFrame:
        """List the training labels, with those most likely to be wrong first.

        Returns:
            The rows and columns of the run's label_issues.csv. A notebook shows the suspects' pictures with them.

        Example:
            >>> suspects = model.label_issues().query("flagged")
        """
        return with_pictures(self._run.label_issues(), self._gallery)

    def figures(self) -> dict[str, dict[str, float | None]]:
        """Give the summary's main figures as numbers.

        Returns:
            `wrong_share`, the share of training labels that are wrong, and `accuracy`. Each has an `estimate` and the
            `low` and `high` end of its 95% interval. The ends rest on spot checks, and are None until there are some.
            With several tags for an image, both are shares of all pairs of an image and a tag, and there is `f1` too.

        Example:
            >>> accuracy = model.figures()["accuracy"]["estimate"]
        """
        return figures_of(self._run)

    def next_checks(self, count: int = 10) -> pd.DataFrame:
        """List the images that a person should check next. It leaves out those that have been checked.

        Two in three are those that the model is least sure of. The third is a spot check, drawn at random. Answer every
        card, also where the label is right, as the intervals rest on that.

        Args:
            count: The most images to list.

        Returns:
            A row for each image: path, given, suggested, and the reason, which is flagged, spot check, doubtful or
            unlabelled. With several tags for an image, a row asks about one `tag`, and given and suggested are bools.

        Example:
            >>> cards = model.next_checks(10)
        """
        from dubio._run.queue import next_checks, queue_table

        if (count := validated("count", count, int)) < 0:
            raise ArgumentError(f"--count must be 0 or more, not {count}.")
        cards = next_checks(self._run, count)
        self._shown |= {(card.path, card.tag): card.reason for card in cards}
        return with_pictures(queue_table(cards, multi_label=self._run.settings.multi_label), self._gallery)

    def sure_mistakes(self) -> pd.DataFrame:
        """List the wrong labels whose suggestion the model is surest of, to be skimmed and accepted in bulk.

        Returns:
            The columns of `next_checks`, ordered by pair of classes. The reason is always bulk.

        Example:
            >>> sure = model.sure_mistakes()
            >>> model.check(sure.path, sure.suggested, bulk=True)
        """
        from dubio._run.queue import queue_table, sure_mistakes

        cards = queue_table(sure_mistakes(self._run), multi_label=self._run.settings.multi_label)
        return with_pictures(cards, self._gallery)

    def check(self, paths: object, labels: object, *, tags: object = None, bulk: bool = False) -> None:
        """Save what a person has decided about some images, and fit the model again. It needs none of the images.

        The checks are on the disk before the fit starts. They stay with each image's content through every later
        training, and a later check of the same image replaces an earlier one. Any certificate is withdrawn. A run with
        class names or a trained backbone learns them in `update`.

        Args:
            paths: The images, as `next_checks` or `label_issues` names them. An image file that is new to the run joins
                it, and the run folder keeps a copy.
            labels: For each, its true class. None drops the image. `dubio.NO_CLASS` says that it fits no class, and
                images like it are then unfamiliar. With several tags for an image, True or False, or without
                `tags` a list of all its tags.
            tags: With several tags for an image, the tag that each label is about, as in `next_checks`.
            bulk: Nobody has looked at each image. The labels are replaced, but do not count as checked.

        Example:
            >>> cards = model.next_checks(3)
            >>> model.check(cards.path, cards.suggested)
        """
        from dubio._commands.check import checks_of, tag_checks_of
        from dubio._run.added import unknown_files

        bulk = switch("bulk", bulk)
        paths, labels = ([paths], [labels]) if is_path(paths) else (as_list(paths, "`paths` to be a sequence"), labels)
        if tags is not None and not self._run.settings.multi_label:
            raise DubioError("`tags` is for a model that was trained with multi_label=True. Leave it out.")
        self._add(unknown_files(self._run, paths))
        if self._run.settings.multi_label:
            self._learn(tag_checks_of(self._run, paths, labels, tags, self._shown, bulk=bulk))
        else:
            self._learn(checks_of(self._run, paths, labels, self._shown, bulk=bulk))

    def image_issues(self) -> pd.DataFrame:
        """List what the audit found in the training data: copies, leaks, other shots, junk and shortcuts.

        Returns:
            The rows and columns of the run's image_issues.csv.

        Example:
            >>> leaks = model.image_issues().query("issue == 'leak'")
        """
        if self._run.image_issues is None:
            raise DubioError("This run was saved before dubio audited images. Train again, or use `dubio audit`.")
        return issue_table(self._run.image_issues)

    def embed(self, images: object, *, path_column: str | None = None, image_root: PathLike | None = None) -> Array:
        """Give the backbone's features, for search, clustering or a map of the data.

        Args:
            images: The images, in any form that `predict` takes.
            path_column: The table's column of image paths, if it is not found by itself.
            image_root: The folder that holds a table's images, if they are not found by themselves.

        Returns:
            An array of float32 with a row for every image, in the order of `predict`. An unreadable image's is NaN.

        Example:
            >>> features = model.embed("new/")
        """
        names, sources = list_images(images, path_column=column_name("path_column", path_column), image_root=image_root)
        return embed(self._run, names, sources, self._device)

    def predict(
        self,
        images: object,
        *,
        max_error: float | None = None,
        max_miss: MissRates | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
        probabilities: bool = False,
        path_column: str | None = None,
        image_root: PathLike | None = None,
    ) -> pd.DataFrame:
        """Label images, and say of each whether its answer can be trusted. Several threads may call this at once.

        Args:
            images: A file, a folder, a table, a data set, a file's bytes, a PIL image, an array or a tensor, or a
                sequence of those.
            max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
            max_miss: Limits such as `{'defective': 0.02}`: the share of a class's images that may get an ok answer of
                another class. They are laid over the run's own, and a rate of 1 lifts one.
            views: Draw exactly this many views of every image. By default as tuning chose.
            vote: How views are combined. By default as tuning chose.
            probabilities: Add a column `p_<class>` for every class.
            path_column: The table's column of image paths, if it is not found by itself.
            image_root: The folder that holds a table's images, if they are not found by themselves.

        Returns:
            A row for every image, in order: path, label, confidence, status, variance, views and candidates.
            With several tags for an image, label is a list, and `unsure` lists those neither present nor absent.

        Example:
            >>> trusted = model.predict("new/", max_error=0.1).query("status == 'ok'")
        """
        options = _answer_settings(max_error, max_miss, views, vote)
        parts = list(self._predictions(images, options, probabilities, path_column, image_root))
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)

    def explain(
        self,
        images: object,
        *,
        out: PathLike,
        max_error: float | None = None,
        path_column: str | None = None,
        image_root: PathLike | None = None,
    ) -> None:
        """Write a page with each image's answer, its runner-up, a heat map, and the most similar training images.

        Args:
            images: The images, in any form that `predict` takes. The first 200 are explained.
            out: The HTML file to write.
            max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
            path_column: The table's column of image paths, if it is not found by itself.
            image_root: The folder that holds a table's images, if they are not found by themselves.

        Example:
            >>> model.explain("new/", out="why.html")

        References:
            Selvaraju et al., Grad-CAM, 2017.
        """
        from dubio._commands.explain import explain_images
        from dubio._report.page import check_replaceable

        predictor = self._predictor(AnswerSettings(max_error=max_error))
        check_replaceable(file := user_path("out", out), "explain", "--out")
        listed = list_images(images, path_column=column_name("path_column", path_column), image_root=image_root)
        explain_images(self._run, predictor, listed, file, self._device)

    def evaluate(
        self,
        data: object,
        labels: object = None,
        *,
        max_error: float | None = None,
        max_miss: MissRates | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
        bins: int = DEFAULT_BINS,
        report: PathLike | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        annotator: str | None = None,
        image_root: PathLike | None = None,
        label_map: LabelMap | None = None,
    ) -> dict[str, Any]:
        """Score the model on images whose labels are taken as true. A certificate that they refute is marked as broken.

        Args:
            data: The images with their labels, in any form that `train` takes.
            labels: A label for each image, if `data` is a sequence of images.
            max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
            max_miss: Limits such as `{'defective': 0.02}`: the share of a class's images that may get an ok answer of
                another class. They are laid over the run's own, and a rate of 1 lifts one.
            views: Draw exactly this many views of every image. By default as tuning chose.
            vote: How views are combined. By default as tuning chose.
            bins: The number of bins for the expected calibration error.
            report: An HTML file to write, with the plots and the mistakes.
            path_column: The table's column of image paths, if it is not found by itself.
            label_column: The table's column of labels, if it is not found by itself.
            annotator: The table's column that says who gave each label. By default the one that training used.
            image_root: The folder that holds a table's images, if they are not found by themselves.
            label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None leaves the images out.

        Returns:
            The scores by name, such as `accuracy`, `ece`, `answered`, `error_when_answered` and `refuted`.

        Example:
            >>> accuracy = model.evaluate("checked/")["accuracy"]
        """
        from dubio._report.evaluation import write_evaluation_report
        from dubio._report.page import check_replaceable
        from dubio._run.evaluation import Evaluation
        from dubio._run.refuting import mark_by_scores
        from dubio._run.tag_evaluation import TagEvaluation

        bins = validated("bins", bins, int)
        predictor = self._run.predictor(_answer_settings(max_error, max_miss, views, vote), self._device, cached=True)
        if file := None if report is None else user_path("report", report):
            check_replaceable(file, "evaluate", "--report")
        manifest, model = self._list(data, labels, path_column, label_column, annotator, image_root, label_map)
        kind = TagEvaluation if self._run.settings.multi_label else Evaluation
        evaluation = kind.of(run := self._run, predictor, read_to_score(manifest, model))
        if (mark := mark_by_scores(evaluation)) is not run.broken:
            self._mark(run, mark)
            run = run.marked_as(mark)
            evaluation = replace(evaluation, run=run, predictor=replace(predictor, promise=run.promise))
        if file:
            write_evaluation_report(evaluation, self._gallery, bins, file, self._device)
        return evaluation.scores(bins)

    def monitor(
        self,
        images: object,
        labels: object = None,
        *,
        out: PathLike | None = None,
        add: bool = False,
        ignore_labels: bool = False,
        group: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        annotator: str | None = None,
        image_root: PathLike | None = None,
        label_map: LabelMap | None = None,
    ) -> "Monitoring":
        """Say whether the promise applies to a batch of new images.

        Without labels, the batch is compared with the images that the promise rests on. With checked labels, the
        promise itself is tested, on these and the earlier batches together. A broken promise is marked in the run.

        Args:
            images: The images, in any form that `predict` takes. Class folders and tables may bring labels.
            labels: A checked label for each image, if `images` is a sequence.
            out: An HTML file to write, with the verdict and the novel images in groups.
            add: Copy the novel images into the run, where `next_checks` and the review ask for their class.
            ignore_labels: Only compare the images, as when their labels have not been checked.
            group: A column, such as patient or product, whose images count as one observation.
            path_column: The table's column of image paths, if it is not found by itself.
            label_column: The table's column of labels, if it is not found by itself.
            annotator: The table's column that says who gave each label. By default the one that training used.
            image_root: The folder that holds a table's images, if they are not found by themselves.
            label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None confirms no answer.

        Returns:
            Its `verdict` is `same` or `shifted` without labels, `holds` or `broken` with them, or `too few`. Its
            `images` has a row for every image: path, label, confidence, status, novel and group. It also has `alarm`,
            `changes`, `summary()` and `figures()`.

        Example:
            >>> novel = model.monitor("new/").images.query("novel")
        """
        from dubio._commands.monitor import Batch, monitor_batch
        from dubio._report.monitor import write_monitor_page
        from dubio._report.page import check_replaceable

        add, ignore_labels = switch("add", add), switch("ignore_labels", ignore_labels)
        if file := None if out is None else user_path("out", out):
            check_replaceable(file, "monitor", "--out")
        run, listed = self._run, None
        if labels is not None or group or (is_source(images) and not ignore_labels):
            options = path_column, label_column, annotator, image_root, label_map, group
            try:
                listed = self._list(images, labels, *options, with_unread=True, optional=True)
            except DubioError as error:
                if labels is not None or label_column or label_map or group:
                    raise
                list_images(images, path_column=path_column, image_root=image_root)  # It may be no fault of the labels.
                note(f"No labels are read. {error}")
        if listed:
            batch = Batch.of(*listed, ignore_labels=ignore_labels)
        else:
            path_column = column_name("path_column", path_column)
            batch = Batch.of_images(*list_images(images, path_column=path_column, image_root=image_root), run)
        self._head_cache = cache = self._head_cache or HeadCache()
        predictor = run.predictor(AnswerSettings(), self._device, cached=True)
        folder = self._saved.folder if self._saved else None
        found, mark = monitor_batch(run, predictor, batch, cache, self._monitor_log, folder)
        if mark is not run.broken:
            self._mark(run, mark)
        if add:
            self._add(batch.files(found.images.novel))
        if file:
            write_monitor_page(self._run, found, batch.entries, file, added=add)
        return found

    def tune(
        self,
        data: object,
        labels: object = None,
        *,
        views: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        annotator: str | None = None,
        image_root: PathLike | None = None,
        label_map: LabelMap | None = None,
    ) -> None:
        """Search the view settings again, recalibrate, and update the run folder.

        The labels may be wrong. Any certificate is withdrawn, and these images can never certify this run.

        Args:
            data: The images with their labels, in any form that `train` takes.
            labels: A label for each image, if `data` is a sequence of images.
            views: The most views to try for an image. By default 5 with a frozen backbone, and otherwise 17.
            path_column: The table's column of image paths, if it is not found by itself.
            label_column: The table's column of labels, if it is not found by itself.
            annotator: The table's column that says who gave each label. By default the one that training used.
            image_root: The folder that holds a table's images, if they are not found by themselves.
            label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None leaves the images out.

        Example:
            >>> model.tune("photos/", views=3)
        """
        from dubio._commands.tune import tune_run
        from dubio._report.training import claimed_for_updating

        if self._run.settings.multi_label:
            raise DubioError(f"There are no views to tune. {NO_CROPS_FOR_TAGS}")
        views = validated("views", views, int | None)
        with claimed_for_updating(self._saved):
            manifest, model = self._list(data, labels, path_column, label_column, annotator, image_root, label_map)
            lay_checks_over(manifest, None, self._history(), self._run.named)
            dataset = read_to_tune(manifest, model)
            self._update(tune_run(self._run, dataset, self._checks(), self._device, views))

    def review(
        self,
        images: object,
        *,
        out: PathLike,
        count: int | None = None,
        max_error: float | None = None,
        max_miss: MissRates | None = None,
        path_column: str | None = None,
        image_root: PathLike | None = None,
    ) -> None:
        """Draw a random sample of new images, and write a page on which a person checks it for `calibrate`.

        Args:
            images: Image files, as a folder, a table or a sequence of paths. They need no labels.
            out: The HTML file to write.
            count: The most images to ask about. A larger count continues the same sample. By default 300 to 1,000.
            max_error: The share of wrong answers that you mean to certify. By default the run's own.
            max_miss: Limits such as `{'defective': 0.02}`: the share of a class's images that may get an ok answer of
                another class. They are laid over the run's own, and a rate of 1 lifts one.
            path_column: The table's column of image paths, if it is not found by itself.
            image_root: The folder that holds a table's images, if they are not found by themselves.

        Example:
            >>> model.review("new/", out="sample.html")
        """
        from dubio._commands.review import MOST_ASKED, review_run
        from dubio._report.page import check_replaceable

        max_error = validated("max_error", max_error, float | None) or self._run.settings.max_error
        if (count := validated("count", count, int | None)) is not None and not 1 <= count <= MOST_ASKED:
            raise ArgumentError(f"--count must be between 1 and {MOST_ASKED:,}, not {count}.")
        check_replaceable(file := user_path("out", out), "review", "--out")
        listed = list_to_sample(self._run, images, column_name("path_column", path_column), image_root)
        earlier = self._draws()
        draw = review_run(self._run.limited(max_miss), listed, file, self._device, max_error, count)
        self._own_draws = with_draw(earlier, draw)
        if self._saved:
            self._saved.record_draws(self._own_draws)

    def calibrate(
        self,
        data: object,
        labels: object = None,
        *,
        max_error: float | None = None,
        max_miss: MissRates | None = None,
        group: str | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        annotator: str | None = None,
        image_root: PathLike | None = None,
        label_map: LabelMap | None = None,
    ) -> None:
        """Certify the error rate and any limits on misses on a random sample with checked labels, and save the run.

        Images that took part in training or tuning are left out. Every other image counts, and an answer that no label
        confirms counts as wrong. If they do not certify `max_error`, the run is unchanged and the error says what they
        do certify. You may add images and try again as often as you like.

        Args:
            data: The images with their labels, in any form that `train` takes.
            labels: A label for each image, if `data` is a sequence of images.
            max_error: The share of wrong answers to certify, which becomes the run's default. By default the run's own.
            max_miss: Limits such as `{'defective': 0.02}`: the share of a class's images that may get an ok answer of
                another class. They are laid over the run's own, and a rate of 1 lifts one.
            group: A column, such as patient or product, whose images count as one observation.
            path_column: The table's column of image paths, if it is not found by itself.
            label_column: The table's column of labels, if it is not found by itself.
            annotator: The table's column that says who gave each label. By default the one that training used.
            image_root: The folder that holds a table's images, if they are not found by themselves.
            label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None confirms no answer.

        Example:
            >>> model.calibrate("checked/", max_error=0.1)

        References:
            Angelopoulos et al., Learn then Test, 2021.
        """
        from dubio._commands.calibrate import NotCertifiedError, calibrate_run
        from dubio._report.training import claimed_for_updating
        from dubio._run.refuting import refutation_by

        max_error = validated("max_error", max_error, float | None) or self._run.settings.max_error
        run = replace(self._run, settings=self._run.limited(max_miss).settings)
        with claimed_for_updating(self._saved):
            manifest, model = self._list(
                data, labels, path_column, label_column, annotator, image_root, label_map, group, with_unread=True
            )
            sample = read_to_certify(manifest, model)
            if (column := run.settings.group) and not any(entry.group for entry in manifest.entries):
                note(f"Training grouped images by '{column}'. These have no groups, so each is taken as independent.")
            try:
                self._update(calibrate_run(run, sample, self._device, max_error))
            except NotCertifiedError as error:
                if not (broken := self._run.certificate and refutation_by(self._run, sample, self._device)):
                    raise DubioError(f"{error} The run is unchanged.") from None
                self._update(self._run.marked_as(broken))
                raise DubioError(f"{error}\nThese images also refute the run's certificate. {broken}") from None

    def clean(
        self,
        data: object,
        *,
        out: PathLike,
        suggestions: bool = False,
        drop_copies: bool = False,
        groups: bool = False,
        certify: float = 0.0,
        test: float = 0.0,
        corrections: PathLike | pd.DataFrame | None = None,
        unlabelled: PathLike | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        annotator: str | None = None,
        image_root: PathLike | None = None,
        label_map: LabelMap | None = None,
    ) -> None:
        """Write the data set with the run's checks applied. `data` itself is not changed.

        Args:
            data: One folder, table or data set that the model was trained on. If it is where it was then, training's
                columns, `image_root` and `unlabelled` are the defaults.
            out: A .csv file, which gets all your columns and the original label, or a new folder for class folders.
            suggestions: Also apply the suggestions that nobody has checked.
            drop_copies: Leave out copies of one picture, and those in val or test that leak from an earlier split.
            groups: Add a column with a number for each subject, which copies and other shots of it share.
            certify: Draw this share of the images, such as 0.15, as a split for `calibrate`. Groups stay whole.
            test: Draw this share as the test split, in the same way.
            corrections: A table of path and label, with further labels that a person has checked.
            unlabelled: The folder that training was given as `unlabelled`. Its images join once they have a label.
            path_column: The table's column of image paths, if it is not found by itself.
            label_column: The table's column of labels, if it is not found by itself.
            annotator: The table's column that says who gave each label. By default the one that training used.
            image_root: The folder that holds a table's images, if they are not found by themselves.
            label_map: New names for labels, such as `{'kitten': 'cat', 'Skip': None}`. None leaves the images out.

        Example:
            >>> model.clean("photos/", out="clean.csv")
        """
        from dubio._commands.arranging import Arrangement
        from dubio._commands.clean import clean_data

        arrangement = Arrangement(drop_copies, groups, certify, test)
        if isinstance(data, list | tuple):
            raise DubioError("`data` must be one folder, table or data set. Clean several in turn.")
        predictor = self._predictor(AnswerSettings()) if switch("suggestions", suggestions) else None
        source = user_path("data", data) if is_path(data) else None
        check_destination(target := user_path("out", out), source)
        run, group, saved = self._run, self._run.settings.group if arrangement else None, self._home or self._saved
        own = run.options.reading_of(source, saved.folder if saved else None) if run.options and source else Reading()
        path_column, label_column = path_column or own.path_column, label_column or own.label_column
        image_root, unlabelled = image_root or own.image_root, unlabelled or own.unlabelled
        manifest, _ = self._list(
            data, None, path_column, label_column, annotator, image_root, label_map, group, optional=bool(run.named)
        )
        folder = unlabelled_folder(unlabelled)
        clean_data(run, self._history(), manifest, corrections, folder, predictor, target, arrangement, self._device)

    def export(
        self,
        out: PathLike,
        *,
        int8: bool | None = None,
        check: object = None,
        max_error: float | None = None,
        max_miss: MissRates | None = None,
        views: int | None = None,
        vote: VoteRule | None = None,
    ) -> None:
        """Write the whole decision as one ONNX file, once it has matched `predict` on some images.

        Args:
            out: The file to write, whose name ends in .onnx.
            int8: Use 8-bit integers, for a smaller and faster file. By default if the run was calibrated in them.
            check: Images to compare on, in any form that `predict` takes. By default thumbnails or generated ones.
            max_error: The share of wrong answers to accept among those marked ok. By default the run's own.
            max_miss: Limits such as `{'defective': 0.02}`: the share of a class's images that may get an ok answer of
                another class. They are laid over the run's own, and a rate of 1 lifts one.
            views: Draw exactly this many views of every image. By default as tuning chose.
            vote: How views are combined. By default as tuning chose.

        Example:
            >>> model.export("shop.onnx", views=1)
        """
        from dubio._onnx import export

        options = _answer_settings(max_error, max_miss, views, vote)
        self._predictors.clear()  # Export moves the network to the CPU.
        export(
            self._run,
            user_path("out", out),
            options,
            check,
            self._gallery.thumbnails(),
            int8=validated("int8", int8, bool | None),
        )

    def save(self, out: PathLike, *, overwrite: bool = False, images: bool = False) -> None:
        """Write a run folder, which from then on is the one that `tune` and `calibrate` update.

        It holds no picture and no path, so that it can be sent to others. A run that is saved into its own folder
        stays whole.

        Args:
            out: The folder to write.
            overwrite: Replace the run in that folder.
            images: Keep the training images' paths and thumbnails too, which reviewing the labels needs.

        Example:
            >>> model.save("runs/shipped")
        """
        from dubio._commands.train import destination
        from dubio._report.training import save_with_report
        from dubio._run.added import added_entries, copy_added

        folder, saved = user_path("out", out), self._saved
        in_place = saved is not None and not saved.shipped and saved.folder.resolve() == folder.resolve()
        shipped, self._own_draws = not (switch("images", images) or in_place), self._draws()
        self._run = replace(self._run, checks=self._checks())
        if shipped and any(check.name for check in from_main(lambda: read_checks(folder))):
            raise DubioError(f"{folder} holds checks, which are never deleted, and their paths. Choose another --out.")
        if shipped and added_entries(folder):
            raise DubioError(f"{folder} holds copies of images that were added to its run. Choose another --out.")
        if shipped and self._home and self._home.folder.resolve() == folder.resolve():
            raise DubioError(f"{folder} holds the whole run. Pass images=True, or choose another --out.")
        with destination(folder, overwrite=switch("overwrite", overwrite)):
            if saved and not shipped:
                copy_added((self._home or saved).folder, folder)
            self._saved = save_with_report(self._run, self._gallery, folder, shipped=shipped)
            # A shipped run cannot be reviewed or updated, so later checks must reach the whole one too.
            self._home = (saved if saved and not saved.shipped else self._home) if shipped else None
            self._saved.record_draws(self._own_draws)

    def _predictions(
        self,
        images: object,
        options: AnswerSettings,
        probabilities: bool,
        path_column: str | None,
        image_root: PathLike | None,
    ) -> Iterator[pd.DataFrame]:
        probabilities = switch("probabilities", probabilities)
        names, sources = list_images(images, path_column=column_name("path_column", path_column), image_root=image_root)
        return predict(self._predictor(options), names, sources, probabilities)

    def _predictor(self, options: AnswerSettings) -> Predictor:
        """It is set up once for each choice of options, and again when the run changes."""
        with _SETTING_UP:
            if options not in self._predictors or self._predictors[options][0] is not self._run:
                if len(self._predictors) >= _MOST_PREDICTORS:
                    self._predictors.clear()
                self._predictors[options] = self._run, self._run.predictor(options, self._device)
            return self._predictors[options][1]

    def _list(
        self,
        data: object,
        labels: object,
        path_column: str | None,
        label_column: str | None,
        annotator: str | None,
        image_root: PathLike | None,
        label_map: LabelMap | None,
        group: str | None = None,
        *,
        with_unread: bool = False,
        optional: bool = False,
    ) -> tuple[Manifest, SavedModel]:
        """The listed images, and what reading them needs to know of the model. With `optional`, they need no labels."""
        options = ReadOptions(
            path_column=column_name("path_column", path_column),
            label_column=column_name("label_column", label_column),
            group=validated("group", group, str | None),
            annotator=column_name("annotator", annotator),
            image_root=image_folder(image_root),
            mapped=frozenset({"-1"}.intersection(self.classes)),  # Otherwise it would be read as no label.
            labels_optional=optional,
            default_annotator=self._run.settings.annotator,
            default_group=self._run.settings.group,
            own_map=self._own_map(),
            multi_label=self._run.settings.multi_label,
            known_tags=self.classes,
        )
        manifest = mapped_manifest(data, labels, options, label_map, with_unread=with_unread)
        draws = self._draws()
        if image_root is None:
            find_drawn_files(manifest.entries, draws)
        return manifest, SavedModel(self.classes, self._run.pixel_scale, draws)

    def _own_map(self) -> dict[str, str]:
        """The labels that training or a review has renamed or left out, and that are no longer classes."""
        renamed, options, classes = new_class_names(self._run.checks), self._run.options, ClassFinder(self.classes)
        mapped = {old: renamed.get(new, new) for old, new in (options.label_map if options else {}).items()}
        return {old: new for old, new in (renamed | mapped).items() if classes.find(old) is None}

    def _checks(self) -> list[Check]:
        return self._saved.all_checks(self._run.checks) if self._saved else self._run.checks

    def _history(self) -> History:
        """Other data may lack some of the run's classes, which is no reason to ask about its checks."""
        return replace(self._run.history_of_checks(), checks=self._checks(), classes=frozenset())

    def _mark(self, run: Run, broken: Refutation | None) -> None:
        """A folder that cannot be written is no reason to withhold the verdict."""
        from dubio._report.training import claimed_for_updating

        with _CHECKING:
            if self._run is not run:  # Another thread has refitted it meanwhile.
                return
            self._run = run.marked_as(broken)
            try:
                with claimed_for_updating(self._saved):
                    self._update(self._run)
            except DubioError as error:
                warn(f"The run folder could not be updated with this verdict. {error}")

    def _add(self, files: list[Path]) -> None:
        from dubio._report.training import claimed_for_updating
        from dubio._run.added import new_files, with_added

        saved = self._home if self._saved and self._saved.shipped else self._saved
        with _CHECKING:
            if entries := new_files(self._run, files):
                with claimed_for_updating(saved):
                    if saved:
                        saved.require_same_training()
                    self._run = with_added(self._run, entries, saved.folder if saved else None, self._device)

    def _learn(self, new: list[Check]) -> None:
        from threadpoolctl import threadpool_limits

        from dubio._report.training import claimed_for_updating
        from dubio._run.refitting import refit

        with _CHECKING:
            run = replace(self._run, checks=[*self._run.checks, *new])
            if saved := self._saved:
                saved.add_checks(run.checks)
            if self._home:
                self._home.add_checks(run.checks)
            self._run, self._head_cache = run, self._head_cache or HeadCache()
            if not new:
                return
            try:
                # A refit is many small products, on which NumPy's and SciPy's threads would only hinder each other.
                with claimed_for_updating(saved), threadpool_limits(1, "blas"):
                    self._update(refit(run, self._checks(), self._device, self._head_cache), refitted=True)
            except DubioError as error:
                raise DubioError(f"The checks are saved, but the model has not learnt them. {error}") from error

    def _draws(self) -> list[Draw]:
        """Those in the run folder, and those that this object drew, which the folder may not have been able to take."""
        return functools.reduce(with_draw, self._own_draws, read_draws(self._saved.folder) if self._saved else [])

    def _update(self, run: Run, *, refitted: bool = False) -> None:
        from dubio._report.training import update_with_report

        if self._saved:
            self._saved = update_with_report(run, self._gallery, self._saved, refitted=refitted)
        self._run = run


def _answer_settings(
    max_error: float | None, max_miss: MissRates | None, views: int | None, vote: VoteRule | None
) -> AnswerSettings:
    return AnswerSettings(max_error=max_error, max_miss=validated("max_miss", max_miss, tuple), views=views, vote=vote)
