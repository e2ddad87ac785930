"""Why an exported file cannot keep its run's certificate, and what would let it."""

from collections.abc import Iterator
from typing import assert_never

from dubio._inference.onnx_network import Int8Network
from dubio._inference.predictor import Predictor, mismatches
from dubio._run.run import Run
from dubio._settings import INT8_DEVICE

_CERTIFY = "certify again on the same checked images with `dubio calibrate RUN DATA{}`"


def obstacles(run: Run, predictor: Predictor, *, static: bool) -> Iterator[str]:
    """Each cause with its cure. `static` is for a file with convolutions in int8, which `predict` never runs."""
    certificate, network = run.certificate, predictor.extractor.network
    if certificate is None:
        return
    if predictor.risk is not certificate.risk:
        yield f"The certificate is for other limits. Leave out --max-miss, or {_CERTIFY.format(' --max-miss …')}."
    if static:
        yield "No certificate covers convolutions in int8, as their answers differ from predict's. Leave out --int8."
    for mismatch in mismatches(predictor.plan, network, run.estimate.views, certificate):
        match mismatch:
            case "views":
                yield "The certificate is for the run's own views and vote. Leave out --views and --vote."
            case "precision":
                cure = _cure_for_precision(run, certificate.precision, network.precision)
                yield f"The certificate is for {certificate.precision}. {cure}"
            case "runtime":
                cure = f"Use that version on the same kind of CPU, or {_CERTIFY.format('')}."
                yield f"The certificate is for {certificate.runtime}. {cure}"
            case _:
                assert_never(mismatch)


def _cure_for_precision(run: Run, certified: str, exported: str) -> str:
    if exported == Int8Network.precision:
        in_int8 = _CERTIFY.format(f" --device {INT8_DEVICE}")
        return f"Leave out --int8, or {in_int8}." if certified == "float32" else f"For int8, {in_int8}."
    if certified != Int8Network.precision:
        return f"A file cannot hold that precision. For float32, {_CERTIFY.format('')}."
    # For a run that was trained with --mixed-precision, --device cpu means 16 bits.
    in_float32 = "" if run.settings.mixed_precision else f", or {_CERTIFY.format(' --device cpu')}"
    return f"Leave out --no-int8{in_float32}."
