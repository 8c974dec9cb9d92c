"""The command, threads, `fork` and panics."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import warpmill
from warpmill import Device, Stream, ops

COMMAND = [sys.executable, "-m", "warpmill"]


def run(script, **variables):
    """Runs `script` in a new interpreter, in which a hang fails the test."""
    command, environment = [sys.executable, "-c", textwrap.dedent(script)], os.environ | variables
    return subprocess.check_output(command, env=environment, text=True, timeout=300)


def test_the_commands_statuses():
    version = subprocess.check_output([*COMMAND, "--version"], text=True)
    assert version == f"warpmill {warpmill.__version__}\n"
    for arguments, status in [(["--absent"], 2), (["bench", "add", "--gpu", "999"], 1)]:
        ended = subprocess.run(COMMAND + arguments, capture_output=True, text=True)
        assert ended.returncode == status and ended.stderr.startswith("error: ")


def test_ctrl_c_ends_a_command():
    command = [*COMMAND, "bench", "gemm", "--simulate", "h100", "--n", "2000"]
    restore = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=restore) as process:
        try:
            process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()


def test_importing_is_light():
    loaded = run("import sys, warpmill.__main__; print(*sys.modules)").split()
    assert not {"numpy", "sklearn", "pandas", "torch"} & set(loaded)


def test_a_panic_is_an_ordinary_exception():
    assert "PanicException" in [it.__name__ for it in RuntimeError.__subclasses__()]


def test_the_cpu_honours_omp_num_threads():
    script = "import warpmill; print(warpmill.Device('cpu'))"
    assert "(1 thread," in run(script, OMP_NUM_THREADS="1")
    assert run(script, OMP_NUM_THREADS="junk") == run(script, OMP_NUM_THREADS="100000")


def test_joblibs_workers_share_the_cores():
    joblib = pytest.importorskip("joblib")
    name = joblib.delayed(lambda: str(warpmill.Device("cpu")))
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        assert all("(1 thread," in it for it in joblib.Parallel(2)([name(), name()]))


def test_the_gil_is_released():
    a, ticks = warpmill.zeros((300, 300), device="cpu"), []
    graph, started = Stream("cpu").capture(lambda: ops.gemm(a, a)), threading.Event()
    other = threading.Thread(target=lambda: ticks.append(started.wait()))
    interval = sys.getswitchinterval()
    # Now the other thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        started.set()
        assert any(graph.replay() or ticks for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_do_not_race_on_shared_memory():
    total = np.zeros(100_000, np.float32)

    def count(_):
        with Stream(Device("cpu", threads=1)) as stream:
            graph = stream.capture(lambda: ops.add(total, 1, out=total))
            for _ in range(100):
                ops.add(total, 1, out=total)
                graph.replay()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(4)))
    assert (total == 800).all()


def test_children_of_a_busy_parent_compute():
    script = """
        import os, threading
        import numpy as np
        import warpmill
        from warpmill import nn, ops

        device = warpmill.Device("cpu", threads=2)
        network = nn.Network(200, [nn.Dense(400, "relu"), nn.Dense(2)], device=device)
        x, stream, done = np.ones((200, 200), np.float32), warpmill.Stream(device), []
        expected, there = network.predict(x).numpy(), warpmill.zeros(1, device="sim:h100")

        def work():
            while not done:
                network.predict(x, stream=stream)

        worker = threading.Thread(target=work)
        worker.start()
        for _ in range(10):
            if (child := os.fork()) == 0:
                same = [network.predict(x, stream=it).numpy() == expected for it in (stream, None)]
                refused = 0
                for use in (there.numpy, there.__dlpack__, lambda: warpmill.Device("sim:a100")):
                    try:
                        use()
                    except RuntimeError as error:
                        refused += "spawn" in str(error)
                del network, stream, device, there
                os._exit(0 if np.all(same) and refused == 3 else 1)
            print(os.waitpid(child, 0)[1], end="")
        done.append(True)
        worker.join()
    """
    assert run(script, PYTHONWARNINGS="ignore") == "0" * 10


def test_another_librarys_fork_hook_may_compute():
    script = """
        import os

        def hook():
            print(int(warpmill.zeros(1, device="cpu")), end="", flush=True)

        os.register_at_fork(before=hook, after_in_parent=hook, after_in_child=hook)
        import warpmill

        if (child := os.fork()) == 0:
            os._exit(0)
        os.waitpid(child, 0)
    """
    assert run(script) == "000"


def test_a_child_that_imports_warpmill_leaves_pytorchs_threads_alone():
    pytest.importorskip("torch")
    script = """
        import os, signal, torch

        torch.set_num_threads(2)
        torch.ones(10**6).sum()
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import warpmill.torch
            from warpmill.nn import Dense

            warpmill.torch.Network(2, [Dense(64, "relu"), Dense(2)])(torch.rand(3000, 2))
            os._exit(0)
        print(os.waitpid(child, 0)[1], end="")
    """
    assert run(script, PYTHONWARNINGS="ignore") == "0"
