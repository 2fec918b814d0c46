"""Triton's private names as text, for the scripts that ktool writes. This imports neither torch nor Triton."""

GLUON_SOURCE = "from triton.experimental.gluon._runtime import GluonASTSource as ASTSource"
NEEDS_AS_CODE = {
    "shared_memory": "compiled.metadata.shared",
    "threads": "compiled.metadata.num_warps * TARGET.warp_size",
    "tensor_memory": '(getattr(compiled.metadata, "tmem_size", 0) or 0)',
}
