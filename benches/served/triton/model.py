"""A Triton model whose every execution lasts 40 ms and 5 ms a request."""

import time
from typing import Any

import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        time.sleep((40 + 5 * len(requests)) / 1e3)
        inputs = [triton.get_input_tensor_by_name(request, "IN").as_numpy() for request in requests]
        return [triton.InferenceResponse([triton.Tensor("OUT", tensor)]) for tensor in inputs]
