"""The program that chisel sends to a target. Standard library only, Python 3.8 and later."""
