"""Write docs/reference/api.md from the docstrings of the public names. A test fails while the page is out of date.

python tests/api_reference.py
"""

import inspect
import re
import textwrap
from pathlib import Path

import dubio

PAGE = Path(__file__).parents[1] / "docs" / "reference" / "api.md"
# In the order in which the examples build on each other.
NAMES = ("train", "update", "audit", "load", "Model", "NO_CLASS", "UANLLLoss", "MultiView", "NoiseModel", "DubioError")
_TORCH_HOOKS = ("extra_repr", "get_extra_state", "set_extra_state")
_INTRODUCTION = """# API reference

Every public name, from its docstring. The [guide](../how-to/python.md) comes first. In the examples, which are tested,
`network` is a torch module, `images` is a batch for it, `labels` are their class numbers, and `probabilities` are a
classifier's probabilities for them.
"""


def public_names():
    for name in NAMES:
        yield name, (value := getattr(dubio, name))
        for member, inner in vars(value).items() if inspect.isclass(value) else ():
            if not member.startswith("_") and member not in _TORCH_HOOKS:
                yield f"{name}.{member}", inner


def parameters(value):
    if isinstance(value, property) or value in (dubio.DubioError, dubio.NO_CLASS):
        return []
    every = inspect.signature(value).parameters.values()
    return [each.replace(annotation=each.empty) for each in every if each.name != "self" and each.name[0] != "_"]


def sections(value):
    summary, *rest = re.split(r"\n\n(Args|Returns|Example|References):\n", inspect.getdoc(value))
    return {"Summary": summary} | dict(zip(rest[::2], map(textwrap.dedent, rest[1::2]), strict=True))


def arguments(value):
    return dict(re.findall(r"^(\w+): (.*)", re.sub(r"\n +", " ", sections(value).get("Args", "")), re.MULTILINE))


def page():
    blocks = [_INTRODUCTION.strip()]
    for name, value in public_names():
        parts = sections(value)
        blocks.append(f"{'###' if '.' in name else '##'} {name}")
        if inspect.isfunction(value) or parameters(value):
            blocks.append(f"`{name.split('.')[-1]}{inspect.Signature(parameters(value))}`")
        blocks += [parts["Summary"], "\n".join(f"- `{key}`: {text}" for key, text in arguments(value).items())]
        blocks += [f"**{title}:** {parts[title]}" for title in ("Returns", "References") if title in parts]
        blocks.append(f"```pycon\n{parts['Example']}\n```")
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
