"""Every group of hooks that can go into a user's program."""

from ktool.compat.functions import definitions
from ktool.compat.inductor import (
    autotuner_hooks,
    compile_pool,
    graph_caches,
    registrations,
    shortcuts,
    timings,
    user_kernels,
)
from ktool.compat.jit import autotuning, fallback_cache, groups, host_modules, intercepting, new_variants, watching

JIT_HOOKS = (
    intercepting.HOOKS,
    groups.HOOKS,
    autotuning.HOOKS,
    fallback_cache.HOOKS,
    host_modules.CACHE_HOOKS,
    host_modules.BUILD_HOOKS,
    watching.HOOKS,
    new_variants.HOOKS,
    new_variants.DEFINITION_HOOKS,
    definitions.HOOKS,
)
TORCH_COMPILE_HOOKS = (
    user_kernels.HOOKS,
    user_kernels.RESET_HOOKS,
    autotuner_hooks.HOOKS,
    compile_pool.SOURCE_HOOKS,
    compile_pool.MODEL_HOOKS,
    compile_pool.START_HOOKS,
    compile_pool.PTXAS_HOOKS,
    compile_pool.POOL_PTXAS_HOOKS,
    timings.TEMPLATE_HOOKS,
    timings.FUSION_HOOKS,
    timings.MULTI_KERNEL_HOOKS,
    timings.PADDING_HOOKS,
    timings.TRIAL_HOOKS,
    graph_caches.HOOKS,
    shortcuts.HOOKS,
    registrations.HOOKS,
)
