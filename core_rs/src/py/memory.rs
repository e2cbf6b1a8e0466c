//! Giving freed memory back to the operating system.

use pyo3::prelude::*;

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    safe fn malloc_trim(keep: usize) -> std::ffi::c_int;
    safe fn mallopt(parameter: std::ffi::c_int, value: std::ffi::c_int) -> std::ffi::c_int;
}

#[cfg(target_env = "gnu")]
const M_ARENA_MAX: std::ffi::c_int = -8;

/// Otherwise glibc makes a heap for each thread, and each heap stays as large as it has ever been.
#[pyfunction]
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    mallopt(M_ARENA_MAX, 1);
}

/// glibc keeps the freed pages in the middle of its heaps until it is asked. Others do not.
#[pyfunction]
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    malloc_trim(0);
}
