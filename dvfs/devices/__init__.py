"""GPUs, behind one interface for sensing and one for control. One file for each vendor."""
