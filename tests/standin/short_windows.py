"""`dvfs`, with windows cut to suit the stand-in's quick counter."""

from dvfs.cli.main import main
from dvfs.search import strategy, verify

strategy.MIN_WINDOW_S = verify.MIN_WINDOW_S = 0.2
verify.MIN_WINDOW_LEADS = 3
main()
