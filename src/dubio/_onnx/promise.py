"""Why an exported file cannot keep its run's certificate, and what would let it."""

from collections.abc import Iterator

from dubio._inference.int8_network import Int8Network
from dubio._inference.predictor import Predictor
from dubio._run.run import Run
from dubio._settings import INT8_DEVICE

_CERTIFY = "certify again on the same checked images with `dubio calibrate RUN DATA{}`"


def obstacles(run: Run, predictor: Predictor, *, static: bool) -> Iterator[str]:
    """Each cause with its cure. `static` is for a file with convolutions in int8, which `predict` never runs."""
    if run.certificate is None:
        return
    plan, tuned = predictor.plan, run.estimate.views
    if plan != tuned and not (plan.whole_only and tuned.whole_only):
        yield "The certificate is for the run's own views and vote. Leave out --views and --vote."
    certified, exported = run.certificate.precision, predictor.extractor.network.precision
    if static:
        yield "No certificate covers convolutions in int8, as their answers differ from predict's. Leave out --int8."
    if certified != exported:
        yield f"The certificate is for {certified}. {_cure_for_precision(run, certified, exported)}"
    elif run.certificate.runtime not in (None, predictor.extractor.network.runtime):
        yield f"The certificate is for {run.certificate.runtime}. Install that version, or {_CERTIFY.format('')}."


def _cure_for_precision(run: Run, certified: str, exported: str) -> str:
    if exported == Int8Network.precision:
        in_int8 = _CERTIFY.format(f" --device {INT8_DEVICE}")
        return f"Leave out --int8, or {in_int8}." if certified == "float32" else f"For int8, {in_int8}."
    if certified != Int8Network.precision:
        return f"A file cannot hold that precision. For float32, {_CERTIFY.format('')}."
    # For a run that was trained with --mixed-precision, --device cpu means 16 bits.
    in_float32 = "" if run.settings.mixed_precision else f", or {_CERTIFY.format(' --device cpu')}"
    return f"Leave out --no-int8{in_float32}."
