from dvfs.cli.main import main

main()
