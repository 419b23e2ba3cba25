"""The number of threads follows the CPUs that the process may use."""

import os
import threading

from sm_ei.numerics.blocks import map_blocks


def test_map_blocks_uses_no_worker_thread_with_one_process_cpu(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 1)
    blocks = [slice(index, index + 1) for index in range(32)]
    assert set(map_blocks(lambda _: threading.get_ident(), blocks)) == {threading.get_ident()}
