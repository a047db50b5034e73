"""`plan`: choose again from stored measurements."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from dvfs.cli.finish import publish, show_plan
from dvfs.devices.peaks import PEAKS_FILE
from dvfs.errors import DvfsError
from dvfs.goal import Goal
from dvfs.report.terminal import Terminal
from dvfs.results.measurements import join_measurements
from dvfs.results.results import TABLE_FILE, Results
from dvfs.tables.files import read_table, write_table
from dvfs.trace.folder import ResultFolder, Run, cannot_write


def plan(
    sources: list[Path],
    new_goal: Callable[[Goal], Goal],
    switch_s: float | None,
    raw: bool,
    out: Path | None,
) -> int:
    source, table = sources[0], None
    if len(sources) > 1:
        run, table = join_measurements(sources, new_goal(Goal()))
    elif source.is_dir():
        run = ResultFolder.open(source).run
    else:
        run, table = Run("plan", [], table=source.name), read_table(source)
    switch_s = run.switch_s if switch_s is None else switch_s
    run = replace(run, goal=new_goal(run.goal), switch_s=switch_s, raw=raw or run.raw)
    results = Results(ResultFolder(source, run))
    if table is not None:
        results.profile = table
    if results.no_plan:
        raise DvfsError(results.no_plan)

    # The new folder gets a copy of the measurements, so that it stands alone.
    folder = ResultFolder.create(out, replace(run, command="plan"))
    results.folder, results.run = folder, replace(results.run, command="plan")
    if run.table:
        write_table(results.profile, folder.path / TABLE_FILE, results.simulated)
    else:
        try:
            shutil.copytree(source / "trace", folder.path / "trace")
            for peaks in source.glob(PEAKS_FILE):
                shutil.copy(peaks, folder.path)
        except OSError as error:
            raise cannot_write(folder.path, error) from None
    publish(results)
    show_plan(Terminal(), results)
    return 0
