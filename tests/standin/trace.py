"""The skeleton of a trace of one GPU, for tests that write its events and samples themselves."""

from dataclasses import asdict

from dvfs.trace.writer import TraceWriter, gpu_folder, new_node_folder


def begin_trace(launch, gpu, begin_ns, host="node", ranks=(0,)):
    """Returns the writers of the node and of its GPU."""
    folder = new_node_folder(launch, host)
    node, own = TraceWriter(folder), TraceWriter(gpu_folder(folder, 0))
    node.note(
        host=host,
        begin_ns=begin_ns,
        epoch_s=0,
        installed_gpus=1,
        holds_all_cpus=True,
        sensors=[],
        unreadable={},
        slurm=[None, None],
    )
    own.note(device=asdict(gpu), ranks=list(ranks), was_busy=False)
    return node, own
