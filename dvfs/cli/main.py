"""The commands and their options."""

import os
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Exit, Option

from dvfs.errors import DvfsError
from dvfs.marking import Marking

cli = typer.Typer(
    help="Find the GPU clocks that save the most energy for each function, and apply them.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def option(metavar: str, text: str, **more: int) -> object:
    return Option(metavar=metavar, help=text, **more)  # type: ignore[call-overload]


APP = option("FILE", "A Python file or module, or an executable. Its own arguments follow --.")
App = Annotated[str, APP]
AppArguments = Annotated[list[str] | None, Argument(metavar="[-- ARGUMENTS]", hidden=True)]
PolicyFile = Annotated[Path, option("FILE", "A policy.json, or a result folder with one.")]
Out = Annotated[
    Path | None, option("DIR", "The result folder. [default: a new one in dvfs-results/]")
]
Device = Annotated[
    str | None,
    option("GPU", "Indices, UUIDs or PCI addresses; all, cpu or sim:a100. [default: those in use]"),
]
Force = Annotated[bool, Option("--force", help="Go ahead on a GPU that looks busy or locked.")]
Objective = Annotated[str | None, option("NAME", "edp, ed2p or energy. [default: edp]")]
MaxSlowdown = Annotated[
    str | None, option("PERCENT", "Such as 2%. Alone, it means least energy within that.")
]
HostPower = Annotated[
    str | None, option("WATTS", "What the host draws for this GPU, counted as energy.")
]
Scope = Annotated[
    str | None, option("gpu|node|auto", "auto counts the host on whole nodes. [env: DVFS_SCOPE]")
]
Budget = Annotated[str | None, option("TIME", "Stop exploring after this long, such as 10m.")]
MaxLaunches = Annotated[int, option("N", "Launch the application at most this often.", min=1)]
Functions = Annotated[
    list[str] | None, option("NAME", "Make regions of package.module.name. It takes * and ?.")
]
Nvtx = Annotated[
    list[str] | None, option("NAME", "Only NVTX ranges of this name. It takes * and ?.")
]
NvtxDepth = Annotated[
    int | None, option("N", "Only NVTX ranges nested this deep at most. 0 takes none.", min=0)
]
FoldNumbers = Annotated[
    bool, Option("--fold-numbers", help='Count ranges such as "step 17" as one, "step #".')
]


def _choose_control(way: str | None) -> None:
    if way:  # the guardian, which alone uses it, is a grandchild
        os.environ["DVFS_CONTROL"] = way


Control = Annotated[
    str | None,
    Option(
        metavar="WAY",
        help="Set clocks through the driver, sudo or zeusd. [env: DVFS_CONTROL; default: driver]",
        callback=_choose_control,
    ),
]


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dvfs {version('dvfs')}")
        raise Exit


@cli.callback()
def _root(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    pass


@cli.command()
def doctor(device: Device = None, control: Control = None) -> None:
    """Show what this machine can measure and set. It only reads."""
    from dvfs.cli import doctor

    raise Exit(doctor.doctor(device))


@cli.command()
def measure(
    app: App,
    arguments: AppArguments = None,
    at: Annotated[
        str | None, option("MHZ", "The core clock that was set from outside, as by Slurm.")
    ] = None,
    function: Functions = None,
    nvtx: Nvtx = None,
    nvtx_depth: NvtxDepth = None,
    fold_numbers: FoldNumbers = False,
    device: Device = None,
    out: Out = None,
) -> None:
    """Measure time and energy per function. It sets nothing."""
    from dvfs.cli import once, values

    at_mhz = None if at is None else values.parse_clock(at)
    marking = Marking(tuple(function or ()), tuple(nvtx or ()), nvtx_depth, fold_numbers)
    raise Exit(once.measure([app, *(arguments or [])], device, marking, at_mhz, out))


def explore(
    context: typer.Context,
    app: Annotated[str | None, APP] = None,
    arguments: AppArguments = None,
    freqs: Annotated[
        str | None, option("MHZ", "Core clocks: LO:HI[:STEP] or a list. [default: the upper range]")
    ] = None,
    mem_freqs: Annotated[str | None, option("MHZ", "Memory clocks, in the same form.")] = None,
    power_limits: Annotated[str | None, option("WATTS", "Power limits, in the same form.")] = None,
    ecc: Annotated[
        str | None, option("on,off", "Measure both ECC modes, with a reboot between.")
    ] = None,
    param: Annotated[
        list[str] | None, option("NAME=a,b", "Try these values of the application's --NAME.")
    ] = None,
    objective: Objective = None,
    max_slowdown: MaxSlowdown = None,
    host_power: HostPower = None,
    scope: Scope = None,
    budget: Budget = None,
    max_launches: MaxLaunches = 12,
    repeats: Annotated[
        int, option("N", "sweep: how often to measure each setting.", min=1, max=100)
    ] = 2,
    sampler: Annotated[
        str, option("NAME", "tune: model, or Optuna's tpe, nsga2, nsga3, gp, qmc, random.")
    ] = "model",
    seed: Annotated[int, option("N", "Of the order of trials.", min=0, max=2**31)] = 0,
    resume: Annotated[Path | None, option("DIR", "Carry on with this result folder.")] = None,
    yes: Annotated[bool, Option("--yes", help="Change the ECC mode without asking.")] = False,
    function: Functions = None,
    nvtx: Nvtx = None,
    nvtx_depth: NvtxDepth = None,
    fold_numbers: FoldNumbers = False,
    control: Control = None,
    device: Device = None,
    force: Force = False,
    out: Out = None,
) -> None:
    from dvfs.cli import explore, values
    from dvfs.goal import Goal
    from dvfs.settings import AXES
    from dvfs.trace.folder import Run

    command = str(context.info_name)
    goal = partial(
        values.parse_goal,
        objective=objective,
        max_slowdown=max_slowdown,
        host_power=host_power,
        scope=scope,
    )
    budget_s = None if budget is None else values.parse_budget(budget)
    limits = explore.Limits(max_launches, budget_s, force, yes)
    axes = dict(zip(AXES, (freqs, mem_freqs, power_limits), strict=True))
    wanted = {
        axis: values.parse_axis(text, axis) for axis, text in axes.items() if text is not None
    }
    words, params = [app, *(arguments or [])] if app else [], values.parse_params(param or [])
    modes = set() if ecc is None else values.parse_ecc(ecc)
    run = Run(
        command,
        words,
        device,
        goal=goal(Goal()),
        params=params,
        repeats=repeats,
        sampler=sampler,
        seed=seed,
        marking=Marking(tuple(function or ()), tuple(nvtx or ()), nvtx_depth, fold_numbers),
    )
    if resume:
        raise Exit(explore.resume(run, wanted, modes, resume, out, goal, limits))
    if not app:
        raise DvfsError("Name the application with --app, or a result folder with --resume.")
    raise Exit(explore.start(run, wanted, modes, out, limits))


cli.command("sweep", help="Measure every setting, then plan.")(explore)
cli.command("tune", help="Find the policy with the fewest measurements, in one launch.")(explore)


@cli.command()
def plan(
    sources: Annotated[
        list[Path],
        Argument(
            metavar="DIR...|TABLE.csv",
            help="A result folder, a table, or folders from `measure --at`.",
        ),
    ],
    objective: Objective = None,
    max_slowdown: MaxSlowdown = None,
    host_power: HostPower = None,
    scope: Scope = None,
    switch_ms: Annotated[
        float | None, option("MS", "Time lost at each switch.", min=0, max=10**6)
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Take a table's figures as exact: no smoothing.")
    ] = False,
    out: Out = None,
) -> None:
    """Choose again from stored measurements. It needs no GPU."""
    from dvfs.cli import replan, values

    goal = partial(
        values.parse_goal,
        objective=objective,
        max_slowdown=max_slowdown,
        host_power=host_power,
        scope=scope,
    )
    raise Exit(replan.plan(sources, goal, None if switch_ms is None else switch_ms / 1e3, raw, out))


@cli.command()
def run(
    app: App,
    policy: PolicyFile,
    arguments: AppArguments = None,
    control: Control = None,
    device: Device = None,
    force: Force = False,
    out: Out = None,
) -> None:
    """Run the application under a policy."""
    from dvfs.cli import once

    raise Exit(once.run_policy([app, *(arguments or [])], policy, device, out, force))


@cli.command()
def verify(
    app: App,
    policy: PolicyFile,
    arguments: AppArguments = None,
    rounds: Annotated[
        int, option("N", "How often to measure each of the three.", min=1, max=10_000)
    ] = 6,
    budget: Budget = None,
    max_launches: MaxLaunches = 12,
    control: Control = None,
    device: Device = None,
    force: Force = False,
    out: Out = None,
) -> None:
    """Measure a policy against the default and the best single setting."""
    from dvfs.cli import explore, values

    budget_s = None if budget is None else values.parse_budget(budget)
    limits = explore.Limits(max_launches, budget_s, force)
    raise Exit(explore.verify([app, *(arguments or [])], policy, device, rounds, out, limits))


@cli.command()
def report(
    folders: Annotated[
        list[Path], Argument(metavar="DIR...", help="One result folder, or several to compare.")
    ],
    price: Annotated[
        str | None, option("AMOUNT", "Of one kWh, such as 0.25EUR, to show the saving in money.")
    ] = None,
    carbon: Annotated[
        str | None, option("AMOUNT", "CO2e of one kWh, such as 350g, to show the saving in it.")
    ] = None,
    perfetto: Annotated[
        Path | None, option("FILE", "Also export the timeline, for Perfetto.")
    ] = None,
    out: Annotated[
        Path | None, option("FILE", "The page. [default: DIR/report.html, or comparison.html]")
    ] = None,
) -> None:
    """Write a report that opens offline."""
    from dvfs.cli import reporting

    raise Exit(reporting.report(folders, price, carbon, perfetto, out))


@cli.command()
def restore(
    control: Control = None,
    device: Device = None,
    force: Annotated[
        bool, Option("--force", help="Reset clocks and power limit, whoever set them.")
    ] = False,
) -> None:
    """Undo what a killed run left behind."""
    from dvfs.cli import restore

    raise Exit(restore.restore(device, force))


@cli.command()
def include() -> None:
    """Print the folder of dvfs.h and dvfs.f90.

    Use it as in: cc -I"$(dvfs include)" app.c
    """
    print(Path(__file__).parent.parent / "instrument" / "include")


def main() -> None:
    try:
        if "SLURM_PTY_PORT" in os.environ:
            from dvfs.cluster.placement import leave_interactive_step

            leave_interactive_step()
        if "SUDO_UID" in os.environ:
            from dvfs.privilege import leave_root

            leave_root(sys.argv[1:])
        cli(prog_name="dvfs")
    except (DvfsError, OSError) as error:
        from dvfs.report.text import printable
        from dvfs.trace.folder import explain

        print(f"dvfs: {printable(explain(error))}", file=sys.stderr)
        sys.exit(1)
    except SystemExit as end:
        # Click chains its complaint, which an application's own status 2 lacks.
        if type(end.__context__).__name__ == "NoSuchOption" and "--app" in sys.argv:
            print("The application's own options go after --.", file=sys.stderr)
        raise
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
