//! The library that the CUDA driver loads into a process through `CUDA_INJECTION64_PATH`.
//!
//! It logs that process's GPU activity, one event a line, with Unix times in ns:
//!
//! ```text
//! V version [results]                          CUPTI is loaded; a result other than 0 is its error
//! U version                                    only a CUPTI with an unknown layout was found
//! N                                            no CUPTI was found
//! K start end correlation stream graph name    a kernel
//! C start end correlation kind bytes           a copy
//! S start end correlation bytes                a memset
//! F time dropped                               all that finished before `time` is in the file
//! ```
//!
//! It uses only the standard library, since `build.rs` compiles it with one call of rustc.

mod cupti;
mod terms;

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use cupti::{Cupti, Lack};

const BUFFER_BYTES: usize = 4 << 20;
const FLUSH_EVERY: Duration = Duration::from_millis(50);

static CUPTI: OnceLock<Cupti> = OnceLock::new();
static LOG: Mutex<Option<File>> = Mutex::new(None);

unsafe extern "C" {
    safe fn aligned_alloc(alignment: usize, size: usize) -> *mut u8;
    fn free(pointer: *mut u8);
}

/// The driver calls this within the first `cuInit`. It always reports success, so that the target goes on.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    let Some(mut path) = std::env::var_os(terms::FILE_VARIABLE) else { return 1 };
    path.push(format!(".{}", std::process::id()));
    let Ok(file) = File::create(path) else { return 1 };
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) = Some(file);

    match Cupti::find(&std::env::var(terms::CUPTI_VARIABLE).unwrap_or_default()) {
        Ok(cupti) => trace(CUPTI.get_or_init(|| cupti)),
        Err(Lack::UnknownVersion(version)) => log(&format!("U {version}\n")),
        Err(Lack::NotFound) => log("N\n"),
    }
    1
}

fn trace(cupti: &'static Cupti) {
    let results = cupti.start(give_buffer, take_buffer);
    log(&format!("V {} {results:?}\n", cupti.version));
    let flush = || {
        loop {
            std::thread::sleep(FLUSH_EVERY);
            let Some((time, dropped)) = cupti.flush() else { continue };
            log(&format!("F {time} {dropped}\n"));
        }
    };
    // Without the thread the gate sees no flush, and says so.
    let _ = std::thread::Builder::new().spawn(flush);
}

fn log(text: &str) {
    let mut log = LOG.lock().unwrap_or_else(PoisonError::into_inner);
    // After a failed write no flush may follow, or a trace with a hole would look whole.
    log.take_if(|file| file.write_all(text.as_bytes()).is_err());
}

unsafe extern "C" fn give_buffer(buffer: *mut *mut u8, size: *mut usize, most_records: *mut usize) {
    // SAFETY: CUPTI passes three places to write to. It counts a null buffer's records as dropped.
    unsafe { (*buffer, *size, *most_records) = (aligned_alloc(8, BUFFER_BYTES), BUFFER_BYTES, 0) };
}

unsafe extern "C" fn take_buffer(_context: *mut c_void, _stream: u32, buffer: *mut u8, _size: usize, valid: usize) {
    // SAFETY: CUPTI hands back a buffer from `give_buffer`, with that many bytes of records.
    unsafe {
        if let Some(cupti) = CUPTI.get() {
            log(&cupti.lines(buffer, valid));
        }
        free(buffer);
    }
}
