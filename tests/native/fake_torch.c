/* libtorch_cuda.so, whose current stream is a side stream. */
int aoti_torch_get_current_cuda_stream(int device, void **stream) { return *stream = stream, 0; }
