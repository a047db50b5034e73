"""However a run ends, the GPU is left as it was found."""

import fcntl
import json
import os
import pty
import signal
import termios
from pathlib import Path

import pytest
from standin.node import UNTOUCHED, wait_for, windows_in, write_policy, write_script

import dvfs

RUN = "run --app APP --policy policy.json --out out"
EVERY_AXIS = {"core_mhz": 900, "mem_mhz": 800, "power_limit_w": 250}
FOUND = (0, 0, 350, 1)  # the site's power limit is not the vendor's default
CHANGED = (900, 800, 250, 1)


@pytest.fixture
def gpu(node):
    node.gpu.set(mem_switches=1, limit_w=350)
    write_policy({"compute": EVERY_AXIS, "memory": EVERY_AXIS})
    return node.gpu


@pytest.fixture
def command(node, gpu):
    """`dvfs run`, with every axis changed."""
    process = node.start(RUN)
    wait_for(lambda: gpu.kernels > 2 and gpu.settings() == CHANGED)
    return process


@pytest.fixture
def left_changed(node, gpu, command):
    node.kill_everything()
    assert gpu.settings() == CHANGED


def journals():
    return list(Path("state").glob("*.json"))


def test_the_application_is_killed(node, gpu, command):
    node.kill(node.pids()["app"])
    assert "failed with status 137" in command.finish(137).said
    assert gpu.settings() == FOUND and not journals()
    assert "compute" in set(dvfs.load("out").profile["function"])


@pytest.mark.parametrize(
    ("victims", "number", "said"),
    [
        (["agent"], signal.SIGKILL, "agent was ended from outside"),
        (["agent"], signal.SIGTERM, "agent was told to stop"),
        (["guardian"], signal.SIGKILL, "guardian process was ended from outside"),
        (["agent", "guardian"], signal.SIGKILL, "agent was ended from outside"),
    ],
)
def test_the_application_outlives_its_helpers(node, gpu, command, victims, number, said):
    node.kill(*(node.pids()[victim] for victim in victims), number=number)
    wait_for(lambda: gpu.settings() == FOUND)
    kernels = gpu.kernels
    wait_for(lambda: gpu.kernels > kernels + 2)
    Path("stop").touch()
    assert said in command.finish().said
    assert gpu.settings() == FOUND and not journals()


@pytest.mark.parametrize("also", [[], ["agent"], ["guardian"]])
def test_the_command_is_killed(node, gpu, command, also):
    node.kill(command.pid, *(node.pids()[victim] for victim in also))
    wait_for(lambda: set(node.pids()) == {"app"})
    assert gpu.settings() == FOUND and not journals()


def test_restore_undoes_what_nobody_survived_to_undo(node, gpu, left_changed):
    writes = gpu.writes
    assert "LEFT CHANGED" in node.dvfs("doctor").out
    node.dvfs("measure --app APP --out measured -- --steps 1")
    assert "DVFS_READ_ONLY" in node.dvfs("restore", 1, env={"DVFS_READ_ONLY": "1"}).said
    assert gpu.writes == writes

    assert "restored the core clock, memory clock, power limit" in node.dvfs("restore").said
    assert gpu.settings() == FOUND
    assert "Nothing to restore" in node.dvfs("restore").said
    assert gpu.writes == writes + 3


def test_a_survivor_waits_for_a_dying_guardians_lock(node, gpu, left_changed):
    script = """if True:
        import threading
        from dvfs.devices.select import visible_gpus
        from dvfs.guardian.keeper import Keeper, recover

        gpu = visible_gpus()[0]
        threading.Timer(0.2, Keeper(gpu).__exit__).start()
        recover(gpu, patience_s=60)
    """
    node.python("-c", script).finish()
    assert gpu.settings() == FOUND


def test_the_next_run_restores_from_the_journal(node, gpu, left_changed):
    node.dvfs("run --app APP --policy policy.json -- --steps 1")
    assert gpu.settings() == FOUND and not journals()


def test_measure_leaves_a_journal_alone_on_a_gpu_that_it_turns_to(node):
    _, second = node.with_gpus(2)
    write_policy({"compute": 900, "memory": 900})
    node.start(RUN, env={"CUDA_VISIBLE_DEVICES": "1"})
    wait_for(lambda: second.kernels > 2 and second.core_lock_mhz)
    node.kill_everything()
    writes = second.writes
    node.dvfs("measure --app APP -- --cupy 1 --steps 3")
    assert second.writes == writes


def test_a_reboot_makes_the_journal_void(node, gpu, left_changed):
    (journal,) = journals()
    journal.write_text(json.dumps(json.loads(journal.read_text()) | {"boot_id": "an earlier one"}))
    gpu.reboot()
    assert "Nothing to restore" in node.dvfs("restore").said
    assert gpu.settings() == UNTOUCHED


@pytest.mark.parametrize("damage", [("{", ""), ("core_mhz", "fan")])
def test_force_resets_without_a_journal(node, gpu, left_changed, damage):
    (journal,) = journals()
    journal.write_text(journal.read_text().replace(*damage))
    assert "restore --force" in node.dvfs("restore", 1).said
    node.dvfs("restore --force")
    assert gpu.settings() == UNTOUCHED and not journals()


def test_only_the_axes_that_were_changed_are_restored(node, gpu):
    gpu.set(mem_lock_mhz=800)
    write_policy({"compute": 900})
    node.dvfs(f"{RUN} -- --steps 3")
    assert gpu.writes and gpu.settings() == (0, 800, 350, 1)


def test_a_failed_restore_says_so_and_keeps_the_journal(node, gpu, command):
    gpu.set(no_permission=1)
    Path("stop").touch()
    assert "The GPU is still changed" in command.finish().said
    assert "at the default" not in command.said
    gpu.set(no_permission=0)
    node.dvfs("restore")
    assert gpu.settings() == FOUND


def test_sigterm_restores_before_it_is_passed_on(node, gpu):
    write_script("""
        import signal, sys, dvfs
        from standin.gpu import own_gpu

        def on_signal(number, _):
            print(number, own_gpu().core_lock_mhz, flush=True)
            if number == signal.SIGTERM:
                sys.exit(3)

        for number in (signal.SIGUSR1, signal.SIGTERM):
            signal.signal(number, on_signal)
        while True:
            with dvfs.region("compute"):
                own_gpu().run("compute")
    """)
    command = node.start("run --app script.py --policy policy.json")
    wait_for(lambda: gpu.kernels > 2 and gpu.settings() == CHANGED)
    command.send_signal(signal.SIGUSR1)  # asks for a checkpoint, and ends nothing
    wait_for(lambda: command.out)
    command.terminate()
    assert command.finish(3).out.splitlines() == ["10 900.0", "15 0.0"]
    assert gpu.settings() == FOUND


def test_a_scheduler_signals_every_process(node, gpu, command):
    node.kill(*node.pids().values(), command.pid, number=signal.SIGTERM)
    command.finish(143)
    assert gpu.settings() == FOUND and Path("out/profile.csv").exists()


def in_terminal(node, line):
    ours, theirs = pty.openpty()

    def take_terminal():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    command = node.start(line, stdin=theirs, stderr=theirs, preexec_fn=take_terminal)
    os.close(theirs)
    os.set_blocking(ours, False)
    return command, os.fdopen(ours, "r+b", buffering=0)


def test_ctrl_c_in_a_terminal_reaches_the_application_once(node):
    write_script("""
        import signal, dvfs
        from standin.gpu import own_gpu

        presses, steps_after = [], 0
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        while steps_after < 10 or own_gpu().core_lock_mhz:
            with dvfs.region("compute"):
                own_gpu().run("compute")
            steps_after += bool(presses)
        print(len(presses))
    """)
    line = "sweep --app script.py --freqs 600:1400 --repeats 20 --out out"
    command, terminal = in_terminal(node, line)
    shown = bytearray()

    def read_on():
        try:
            shown.extend(terminal.read() or b"")
        except OSError:  # the last process has let go of the terminal
            return True
        return False

    with terminal:
        wait_for(lambda: read_on() or (windows_in() >= 3 and node.gpu.core_lock_mhz))
        terminal.write(b"\x03")
        wait_for(lambda: read_on() or command.poll() is not None)
        read_on()
    assert command.finish(130).out == "1\n"
    assert b"Trials" in shown and b"--resume out" in shown and b"Traceback" not in shown
    assert node.gpu.settings() == UNTOUCHED
    assert len(dvfs.load("out").windows) >= 3


def test_ctrl_c_before_the_application_starts(node):
    node.gpu.set(core_lock_mhz=1100)  # keeps the guardian watching for a while
    command = node.start("sweep --app APP --out out")
    wait_for(lambda: "guardian" in node.pids())
    command.send_signal(signal.SIGINT)
    assert "Interrupted by SIGINT" in command.finish(130).said
    assert node.is_quiet() and not node.gpu.writes and not node.gpu.kernels


def test_closing_the_terminal_loses_nothing(node, gpu):
    command, terminal = in_terminal(node, RUN)
    with terminal:
        wait_for(lambda: gpu.kernels > 2 and gpu.settings() == CHANGED)
    assert command.finish(None).returncode
    assert gpu.settings() == FOUND and Path("out/summary.json").exists()
