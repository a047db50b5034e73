"""The shared memory between an application thread and the agent, in 64-bit words.

A session is a private folder named by $DVFS_SESSION. It holds one ring file for each thread,
and one file of notes, to which every thread appends JSON lines. docs/formats.md has the whole.
"""

SESSION_VARIABLE = "DVFS_SESSION"
FUNCTIONS_VARIABLE = "DVFS_FUNCTIONS"  # the patterns of --function, with spaces between
NOTES_FILE = "notes"
UNDRAINED_FILE = "undrained"  # if it exists, a new ring starts with WAIT_MARKED_ONLY set
POLICY_LINK = "policy"  # to the policy that is being applied, if any
VERSION = 1

# A thread's first note carries those of these that are set. They tell its rank and its GPUs.
RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID")
SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
GPU_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
)
LANE_VARIABLES = RANK_VARIABLES + SIZE_VARIABLES + GPU_VARIABLES

# Header words. The application writes the first two, the agent the rest.
HEAD, DROPPED = 0, 1
TAIL, WAIT_MARKED_ONLY, WAIT_PLACE = 8, 9, 10  # on a cache line of their own
HEADER_WORDS = 16

# An event is two words: monotonic nanoseconds, then `place << PLACE_SHIFT | WAITED | kind`.
# A place is a region together with its enclosing ones; 0 is "in no region". Every event names the
# place that the thread is in *afterwards*, so a dropped event spoils one segment and no more.
RING_WORDS = 1 << 17
ENTER, EXIT = 1, 2
FLOPS, BYTES = 3, 4  # these come before their ENTER, with a float64 in place of the time
KIND_MASK = 7
WAITED = 8  # the GPU's queue was empty, so the time is also the GPU's
PLACE_SHIFT = 8

# One byte a place follows the ring. Places with equal marks share a setting; 0 keeps the last.
MAX_PLACES = 1 << 17
MARKS_OFFSET = 8 * (HEADER_WORDS + RING_WORDS)
FILE_BYTES = MARKS_OFFSET + MAX_PLACES
