"""`chisel try`: known fixes are measured on a copy of a whole PyTorch program, and the proven ones become a patch."""
