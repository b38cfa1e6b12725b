libscale.so: scale.cu
	nvcc -O3 -arch=native -shared -Xcompiler -fPIC -o $@ $<
