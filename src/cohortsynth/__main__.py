from cohortsynth.cli.main import main

main()
