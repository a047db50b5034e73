"""Jobs of many ranks: who is who, the folder that they share, and what Slurm knows."""
