"""Jobs with a fixed program: doctor, measuring a GPU's peaks, and disassembly."""
