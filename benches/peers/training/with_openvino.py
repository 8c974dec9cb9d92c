"""OpenVINO, compiled for each size of batch, and held to `f32` where it would choose bf16.

Install it with `pip install --no-deps openvino`, which leaves out its telemetry package.
"""

from collections.abc import Callable

import openvino as ov
from job import Rows, serve
from runtime import CORES, STREAMS, Runtime

CORE = ov.Core()
SETTINGS = {
    "INFERENCE_PRECISION_HINT": "f32",
    "INFERENCE_NUM_THREADS": CORES,
    "NUM_STREAMS": str(CORES if STREAMS else 1),
}


class OpenVino(Runtime):
    def prepare(self, batches: list[Rows]) -> Callable[[], object]:
        model = CORE.read_model(self.model)
        model.reshape(batches[0][0].shape)
        compiled = CORE.compile_model(model, "CPU", SETTINGS)
        requests = [compiled.create_infer_request() for _ in batches]
        for request, (x, y) in zip(requests, batches, strict=True):
            request.set_input_tensor(ov.Tensor(x, shared_memory=True))
            request.set_output_tensor(ov.Tensor(y, shared_memory=True))

        def run() -> None:
            for request in requests:
                request.start_async()
            for request in requests:
                request.wait()

        return run


serve(OpenVino)
