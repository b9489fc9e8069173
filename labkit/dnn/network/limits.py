"""How an operator refuses what it cannot do."""

from typing import Any

import numpy as np

from labkit.dnn.core.operation import Unsupported
from labkit.dnn.network.graph import Tensor


def known(value: Any, name: str, dtype: Any = np.float32) -> Any:
    if isinstance(value, Tensor):
        raise Unsupported(f"its {name} must be constant, and not an input or computed from one")
    if dtype and value.dtype != dtype:
        raise Unsupported(f"{value.dtype} is not supported for its {name}: only float32 is")
    return value


def require(condition: Any, **attributes: Any) -> None:
    if not condition:
        raise Unsupported(f"{' with '.join(f'{k}={v}' for k, v in attributes.items())} is not supported")
