"""Run directories: plain files under a results root, from which everything else can be rebuilt."""
