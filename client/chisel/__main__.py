from chisel.cli import main

main()
