"""ONNX Runtime on the CPU, with full graph optimisation and a thread for each core."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

from ..servers import cores
from .models import downloaded


def _download() -> Path:
    """The same weights as the example's. ONNX Runtime runs this graph faster than one that torch exports."""
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def mean_states(tokens: np.ndarray) -> Callable[[], np.ndarray]:
    """A call that gives MiniLM's last states, averaged over tokens that have no padding."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(downloaded(_download), options, providers=["CPUExecutionProvider"])
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
    return lambda: session.run(["last_hidden_state"], inputs)[0].mean(1)
