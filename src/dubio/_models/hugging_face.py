"""A transformers config from a file that a stranger may have written."""

import re
from typing import Any

# These can name an attention kernel on the hub, which transformers would fetch and run. Its defaults compute the same.
_KERNEL_KEYS = re.compile(r".*(implementation|use_kernels|kernel_config|quantization_config).*")
_OTHER_MODEL_KEYS = ("backbone", "use_pretrained_backbone", "use_timm_backbone")


def transformers_config(values: dict[str, Any]) -> Any:
    import transformers

    return transformers.AutoConfig.for_model(**_self_contained(values))


def _self_contained(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if any(map(value.get, _OTHER_MODEL_KEYS)) or str(value.get("model_type")).startswith("timm"):
        raise ValueError("its config wraps another model, which would be fetched from elsewhere")
    return {key: _self_contained(inner) for key, inner in value.items() if not _KERNEL_KEYS.fullmatch(key)}
