//! CUPTI's functions, and the fields of its records that the gate reads.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use crate::terms;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const CONCURRENT_KERNEL: u32 = 10;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;
const MAJOR_VERSIONS: std::ops::Range<u32> = 12..30;
const FLUSH_FORCED: u32 = 1;
const EFAULT: i32 = 14;
/// By which a record's times may lie outside the trace, since the card has a clock of its own.
const SLACK_NS: u64 = 60_000_000_000;
const MOST_BYTES: u64 = 1 << 44;
const KINDS_OF_COPY: std::ops::RangeInclusive<u8> = 0..=31;

unsafe extern "C" {
    fn access(path: *const c_char, mode: c_int) -> c_int;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub type GiveBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type TakeBuffer = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

pub struct Cupti {
    pub version: u32,
    /// By CUPTI's clock.
    started_ns: u64,
    /// Whether each address that a record has given for a name holds one.
    names: Mutex<BTreeMap<u64, bool>>,
    register_callbacks: unsafe extern "C" fn(GiveBuffer, TakeBuffer) -> u32,
    enable: unsafe extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
    timestamp: unsafe extern "C" fn(*mut u64) -> u32,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
}

pub enum Lack {
    NotFound,
    TooOld(u32),
}

impl Cupti {
    /// One that the process has loaded comes first, since it cannot have two.
    pub fn find(paths: &str) -> Result<Self, Lack> {
        let loaded = MAJOR_VERSIONS.map(|major| (format!("libcupti.so.{major}"), RTLD_NOW | RTLD_NOLOAD));
        let others = paths.split(':').filter(|path| !path.is_empty()).map(|path| (path.to_owned(), RTLD_NOW));
        let mut lack = Lack::NotFound;
        for (name, flags) in loaded.chain(others) {
            match Self::open(&name, flags) {
                Some(cupti) if cupti.version >= terms::OLDEST_VERSION => {
                    return Ok(Self { started_ns: cupti.now_ns(), ..cupti });
                }
                Some(cupti) if flags & RTLD_NOLOAD != 0 => return Err(Lack::TooOld(cupti.version)),
                Some(cupti) => lack = Lack::TooOld(cupti.version),
                None => {}
            }
        }
        Err(lack)
    }

    fn open(name: &str, flags: c_int) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: each function has the type that CUPTI's headers give it.
        unsafe {
            let library = Some(dlopen(name.as_ptr(), flags)).filter(|library| !library.is_null())?;
            let get_version: unsafe extern "C" fn(*mut u32) -> u32 = function(library, c"cuptiGetVersion")?;
            let mut version = 0;
            get_version(&mut version);
            Some(Self {
                version,
                started_ns: 0,
                names: Mutex::default(),
                register_callbacks: function(library, c"cuptiActivityRegisterCallbacks")?,
                enable: function(library, c"cuptiActivityEnable")?,
                next_record: function(library, c"cuptiActivityGetNextRecord")?,
                timestamp: function(library, c"cuptiGetTimestamp")?,
                flush_all: function(library, c"cuptiActivityFlushAll")?,
                dropped_records: function(library, c"cuptiActivityGetNumDroppedRecords")?,
            })
        }
    }

    /// Gives each call's result.
    pub fn start(&self, give: GiveBuffer, take: TakeBuffer) -> Vec<u32> {
        // SAFETY: the callbacks live as long as the process.
        unsafe {
            let mut results = vec![(self.register_callbacks)(give, take)];
            results.extend([CONCURRENT_KERNEL, MEMCPY, MEMSET].map(|kind| (self.enable)(kind)));
            results
        }
    }

    fn now_ns(&self) -> u64 {
        let mut time = 0;
        // SAFETY: it writes one number.
        unsafe { (self.timestamp)(&mut time) };
        time
    }

    /// Gives the time before the flush, and the number of records that were dropped since the last.
    ///
    /// Unless it is forced, CUPTI keeps any buffer that has an unfinished record. If it is, that record is lost.
    pub fn flush(&self, is_forced: bool) -> Option<(u64, usize)> {
        let (time, mut dropped) = (self.now_ns(), 0);
        // SAFETY: a null context stands for all.
        unsafe {
            if (self.flush_all)(if is_forced { FLUSH_FORCED } else { 0 }) != 0 {
                return None;
            }
            (self.dropped_records)(null_mut(), 0, &mut dropped);
        }
        Some((time, dropped))
    }

    /// # Safety
    /// CUPTI must have filled `valid` bytes of the buffer.
    pub unsafe fn lines(&self, buffer: *mut u8, valid: usize) -> String {
        let (mut record, mut text, now_ns) = (null_mut(), String::new(), self.now_ns());
        // SAFETY: CUPTI points `record` at one whole record after another.
        unsafe {
            while (self.next_record)(buffer, valid, &mut record) == 0 {
                text += &self.line(record, now_ns).unwrap_or_else(|| format!("U {}\n", self.version));
            }
        }
        text
    }

    /// `None` for one that makes no sense, as when a later version has moved its fields.
    ///
    /// # Safety
    /// `record` must be whole. `tests/gpu/cupti.c` holds the offsets to the headers.
    unsafe fn line(&self, record: *const u8, now_ns: u64) -> Option<String> {
        // SAFETY: each offset lies within a record of its kind, and records have only ever grown.
        unsafe {
            let word = |offset| record.add(offset).cast::<u32>().read_unaligned();
            let long = |offset| record.add(offset).cast::<u64>().read_unaligned();
            if ![CONCURRENT_KERNEL, MEMCPY, MEMSET].contains(&word(0)) {
                return Some(String::new());
            }
            let (start, end, bytes, kind) = (long(16), long(24), long(8), *record.add(4));
            if end == 0 {
                return Some("F 0 1\n".into());
            }
            (self.started_ns.saturating_sub(SLACK_NS) <= start && start <= end && end <= now_ns + SLACK_NS)
                .then_some(())?;
            match word(0) {
                CONCURRENT_KERNEL => {
                    let name = self.name_at(long(104))?;
                    Some(format!("K {start} {end} {} {} {} {name}\n", word(92), word(48), word(156)))
                }
                _ if bytes > MOST_BYTES => None,
                MEMCPY => {
                    KINDS_OF_COPY.contains(&kind).then(|| format!("C {start} {end} {} {kind} {bytes}\n", word(44)))
                }
                _ => Some(format!("S {start} {end} {} {bytes}\n", word(44))),
            }
        }
    }

    /// `None` where the address holds no name. It must not end the target to look.
    fn name_at(&self, address: u64) -> Option<&str> {
        let text = address as *const c_char;
        if text.is_null() {
            return Some("?");
        }
        // SAFETY: the kernel reads the text in this call's place, and answers EFAULT where it cannot.
        let can_be_read =
            || unsafe { access(text, 0) } == 0 || std::io::Error::last_os_error().raw_os_error() != Some(EFAULT);
        self.names
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(address)
            .or_insert_with(can_be_read)
            .then_some(())?;
        // SAFETY: it can be read, and CUPTI keeps its names.
        let name = unsafe { CStr::from_ptr(text) }.to_str().ok()?;
        (!name.is_empty() && !name.contains(char::is_control)).then_some(name)
    }
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: a function's pointer has the size of any other.
    unsafe {
        let address = dlsym(library, name.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}
