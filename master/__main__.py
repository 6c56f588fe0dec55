from master.cli import main

main()
