"""llama.cpp: language models in GGUF files."""
