"""ONNX Runtime with every graph optimization."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime as ort
from job import Rows, serve
from runtime import CORES, STREAMS, Runtime

THREADS = ThreadPoolExecutor(CORES)


class OnnxRuntime(Runtime):
    def prepare(self, batches: list[Rows]) -> Callable[[], object]:
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1 if STREAMS else CORES
        options.add_free_dimension_override_by_name("rows", len(batches[0][0]))
        session = ort.InferenceSession(self.model, options, ["CPUExecutionProvider"])
        bindings = [session.io_binding() for _ in batches]
        for binding, (x, y) in zip(bindings, batches, strict=True):
            binding.bind_input("x", "cpu", 0, x.dtype, x.shape, x.ctypes.data)
            binding.bind_output("y", "cpu", 0, y.dtype, y.shape, y.ctypes.data)

        def run(share: list[Any]) -> None:
            for binding in share:
                session.run_with_iobinding(binding)

        shares = [bindings[core::CORES] for core in range(CORES)]
        return lambda: list(THREADS.map(run, shares)) if STREAMS else run(bindings)


serve(OnnxRuntime)
