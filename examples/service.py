"""A web service that labels one image for each request.

DUBIO_RUN=runs/shop uvicorn service:app
"""

import logging
import os
from typing import Annotated

from fastapi import Body, FastAPI, HTTPException

import dubio

logging.getLogger("dubio").setLevel(logging.WARNING)
model = dubio.load(os.environ["DUBIO_RUN"])
app = FastAPI()


@app.post("/predict")  # FastAPI runs a plain `def` in a pool of threads.
def predict(image: Annotated[bytes, Body(media_type="image/*")]) -> dict[str, object]:
    [row] = model.predict(image).to_dict("records")
    if row["status"] == "unreadable":
        raise HTTPException(422, "The body is not an image that can be read.")
    return {key: row[key] for key in ("label", "confidence", "status", "candidates")}
