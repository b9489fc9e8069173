import re
import tomllib
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
ON_CONDA_FORGE = {
    "jupyter-client": "jupyter_client",
    "matplotlib": "matplotlib-base",
    "nbconvert": "nbconvert-core",
    "pypandoc-binary": "pypandoc",
    "seaborn": "seaborn-base",
    "typst": "typst-py",
}


def names(requirements):
    return {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}


def test_the_conda_environment_has_every_dependency():
    needed = names(tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"])
    listed = names(yaml.safe_load((ROOT / "environment.yml").read_bytes())["dependencies"])
    assert {ON_CONDA_FORGE.get(name, name) for name in needed} <= listed
