//! The library that the CUDA driver loads into a process through `CUDA_INJECTION64_PATH`.
//!
//! It logs that process's GPU activity, one event a line, with Unix times in ns:
//!
//! ```text
//! V version [results]                          CUPTI is loaded; a result other than 0 is its error
//! U version                                    CUPTI is too old, or gave a record that makes no sense
//! N                                            no CUPTI was found
//! K start end correlation stream graph name    a kernel
//! C start end correlation kind bytes           a copy
//! S start end correlation bytes                a memset
//! F time dropped                               all that finished before `time` is in the file, but for those
//! ```
//!
//! It uses only the standard library, since `build.rs` compiles it with one call of rustc.

mod cupti;
mod terms;

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use cupti::{Cupti, Lack};

const BUFFER_BYTES: usize = 4 << 20;
const FLUSH_EVERY: Duration = Duration::from_millis(50);
/// Flushes for which the gate waits before one is forced. Work that was under way has then ended.
const PATIENCE: u32 = 10;

/// Those that CUPTI has not handed back.
static BUFFERS_OUT: AtomicUsize = AtomicUsize::new(0);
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
    let mut awaited = path.clone();
    awaited.push(terms::WAITING_ENDING);
    path.push(format!(".{}", std::process::id()));
    let Ok(file) = File::create(path) else { return 1 };
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) = Some(file);

    match Cupti::find(&std::env::var(terms::CUPTI_VARIABLE).unwrap_or_default()) {
        Ok(cupti) => trace(CUPTI.get_or_init(|| cupti), awaited.into()),
        Err(Lack::TooOld(version)) => log(&format!("U {version}\n")),
        Err(Lack::NotFound) => log("N\n"),
    }
    1
}

fn trace(cupti: &'static Cupti, awaited: PathBuf) {
    let results = cupti.start(give_buffer, take_buffer);
    log(&format!("V {} {results:?}\n", cupti.version));
    let flush = move || {
        let mut waits = 0;
        loop {
            std::thread::sleep(FLUSH_EVERY);
            let is_forced = waits >= PATIENCE;
            let Some((time, dropped)) = cupti.flush(is_forced) else { continue };
            let is_whole = is_forced || BUFFERS_OUT.load(SeqCst) == 0;
            waits = if is_whole || !awaited.exists() { 0 } else { waits + 1 };
            log(&format!("F {} {dropped}\n", if is_whole { time } else { 0 }));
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
    BUFFERS_OUT.fetch_add(1, SeqCst);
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
    BUFFERS_OUT.fetch_sub(1, SeqCst);
}
