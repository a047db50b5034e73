"""Tables of time and energy, as dvfs writes them and as people save them."""
