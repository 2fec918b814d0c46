def choose_attention_as_cuda_would() -> None:
    pass
