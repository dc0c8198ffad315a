// Loads a model with llama.cpp's whole log, which names the buffers that hold its weights.
#include "llama.h"

int main(int, char ** argv) {
    llama_backend_init();
    return llama_model_load_from_file(argv[1], llama_model_default_params()) ? 0 : 1;
}
