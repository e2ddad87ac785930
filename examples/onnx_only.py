"""Label images with an exported model, using only onnxruntime, NumPy and Pillow.

python onnx_only.py model.onnx IMAGE...
"""

import json
import os
import sys

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Otherwise ONNX Runtime reports its use to Microsoft.

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
metadata = session.get_modelmeta().custom_metadata_map
classes, statuses, size = (json.loads(metadata[key]) for key in ("classes", "statuses", "image_size"))
runtime = f"onnxruntime {onnxruntime.__version__}"
if metadata.get("runtime", runtime) != runtime:  # In int8, some answers differ between versions.
    print(f"The certificate is for {metadata['runtime']}, so with {runtime} it is only an estimate.", file=sys.stderr)

for path in sys.argv[2:]:
    image = Image.open(path)
    image.draft("RGB", (size, size))  # Decodes a large JPEG at a fraction of its size.
    image = ImageOps.exif_transpose(image).convert("RGB").resize((size, size), Image.Resampling.BICUBIC)
    label, confidence, status = session.run(["label", "confidence", "status"], {"images": np.asarray(image)[None]})
    print(path, classes[label[0]], f"{confidence[0]:.3f}", statuses[status[0]], sep="\t")
