//! The CUDA driver's part in tracing: it loads the library that a variable names, and calls it once.

use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

/// Plays the recorded token at a position, and gives its time in ms.
pub type Play = extern "C" fn(c_uint) -> f64;

/// `None` unless a tracer has loaded the stand-in for CUPTI.
pub fn initialize() -> Option<Play> {
    let tracer = CString::new(std::env::var("CUDA_INJECTION64_PATH").ok()?).unwrap();
    function::<extern "C" fn() -> c_int>(&tracer, RTLD_NOW, c"InitializeInjection")?();
    function(c"libcupti.so.13", RTLD_NOW | RTLD_NOLOAD, c"stand_in_play")
}

fn function<F>(library: &CStr, flags: c_int, name: &CStr) -> Option<F> {
    // SAFETY: both callers give the function's own type.
    unsafe {
        let library = Some(dlopen(library.as_ptr(), flags)).filter(|library| !library.is_null())?;
        Some(std::mem::transmute_copy(&dlsym(library, name.as_ptr())))
    }
}
