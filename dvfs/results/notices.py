"""What the runtimes could not record, by the key with which they say so."""

NOTICES = {
    "captured": "Some regions ran while a graph was captured or compiled, and were left out. "
    "Mark the call that replays the graph instead.",
    "wait-failed": "Waiting for the GPU failed at some boundaries, so their calls were left out.",
    "too-many-regions": "There were too many distinct regions; the later ones count as the region "
    "around them. Leave counters out of region names, or use --fold-numbers for NVTX ranges.",
    "too-deep": "Some regions were nested over 1,000 deep, and count as the region around them. "
    "Check that every region is left.",
    "unbalanced": "Some regions were never left, or left without being entered in that thread, so "
    "their calls are not counted. Use a with block or the decorator.",
    "never-ended": "Some ranges were begun and never ended, so their last calls were not measured "
    "and later ranges count as inside them. Give each push its pop.",
    "never-begun": "Some ranges were ended that had not been begun in that thread and domain. "
    "Those ends were ignored.",
    "ended-elsewhere": "Some ranges were ended by a thread that does not use their GPU, so it was "
    "not waited for and those calls were left out.",
    "nvtx-ignored": "The application has regions of dvfs's own, so its NVTX ranges were ignored "
    "from then on. --nvtx NAME takes them as well.",
    "stream-wait": "Ranges waited for the default stream and blocking streams. If work is left "
    "running on non-blocking streams, and no graph is captured on them, set DVFS_WAIT=device.",
    "no-context": "No thread with ranges had a GPU context, so the GPU was not waited for, and "
    "work may count towards a later range. Wait for it inside each range.",
    "old-driver": "The GPU's driver library is too old to be waited for safely, so work may count "
    "towards a later range. It takes CUDA 10.1 or a HIP with graph capture.",
    "irregular-laps": "Laps came in no regular order, so some ran at the setting of another. Mark "
    "them with dvfs_begin and dvfs_end.",
    "lap-around-range": "Some laps came out of order and had regions inside, so part of their time "
    "counts towards another lap. Mark them with dvfs_begin and dvfs_end.",
    "no-shared-memory": "Some threads got no shared memory and were not recorded. Free some space "
    "in /dev/shm.",
    "other-version": "The application imports another version of dvfs, and was not recorded. "
    "Install the same one.",
    "gpu-unknown": "Nothing showed which of the visible GPUs the application uses, so the first "
    "was measured and none was set. Name them with --device, or leave one visible to each rank.",
    "simulated-rank": "The simulator has one GPU, and follows rank 0 alone.",
}
