//! CUPTI's functions, and the fields of its records that the gate reads.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;

use crate::terms;

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const CONCURRENT_KERNEL: u32 = 10;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;
const SONAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
}

pub type GiveBuffer = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type TakeBuffer = unsafe extern "C" fn(*mut c_void, u32, *mut u8, usize, usize);

pub struct Cupti {
    pub version: u32,
    register_callbacks: unsafe extern "C" fn(GiveBuffer, TakeBuffer) -> u32,
    enable: unsafe extern "C" fn(u32) -> u32,
    next_record: unsafe extern "C" fn(*mut u8, usize, *mut *mut u8) -> u32,
    timestamp: unsafe extern "C" fn(*mut u64) -> u32,
    flush_all: unsafe extern "C" fn(u32) -> u32,
    dropped_records: unsafe extern "C" fn(*mut c_void, u32, *mut usize) -> u32,
}

pub enum Lack {
    NotFound,
    UnknownVersion(u32),
}

impl Cupti {
    /// One that the process has loaded comes first, since it cannot have two.
    pub fn find(paths: &str) -> Result<Self, Lack> {
        let loaded = SONAMES.map(|name| (name, RTLD_NOW | RTLD_NOLOAD));
        let others = paths.split(':').filter(|path| !path.is_empty()).map(|path| (path, RTLD_NOW));
        let mut lack = Lack::NotFound;
        for (name, flags) in loaded.into_iter().chain(others) {
            match Self::open(name, flags) {
                Some(cupti) if terms::knows_layout(cupti.version) => return Ok(cupti),
                Some(cupti) if flags & RTLD_NOLOAD != 0 => return Err(Lack::UnknownVersion(cupti.version)),
                Some(cupti) => lack = Lack::UnknownVersion(cupti.version),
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

    /// Gives the time before the flush, and the number of records that were dropped since the last.
    pub fn flush(&self) -> Option<(u64, usize)> {
        let (mut time, mut dropped) = (0, 0);
        // SAFETY: a null context stands for all.
        unsafe {
            (self.timestamp)(&mut time);
            if (self.flush_all)(0) != 0 {
                return None;
            }
            (self.dropped_records)(null_mut(), 0, &mut dropped);
        }
        Some((time, dropped))
    }

    /// # Safety
    /// CUPTI must have filled `valid` bytes of the buffer.
    pub unsafe fn lines(&self, buffer: *mut u8, valid: usize) -> String {
        let (mut record, mut text) = (null_mut(), String::new());
        // SAFETY: CUPTI points `record` at one whole record after another.
        unsafe {
            while (self.next_record)(buffer, valid, &mut record) == 0 {
                text.extend(line(record));
            }
        }
        text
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

/// # Safety
/// `record` must be of a version whose layout is known. `tests/gpu/cupti.c` holds the offsets to the headers.
unsafe fn line(record: *const u8) -> Option<String> {
    // SAFETY: each offset lies within a record of its kind.
    unsafe {
        let word = |offset| record.add(offset).cast::<u32>().read_unaligned();
        let long = |offset| record.add(offset).cast::<u64>().read_unaligned();
        match word(0) {
            CONCURRENT_KERNEL => {
                let name = long(104) as *const c_char;
                let name = if name.is_null() { "?".into() } else { CStr::from_ptr(name).to_string_lossy() };
                Some(format!("K {} {} {} {} {} {name}\n", long(16), long(24), word(92), word(48), word(156)))
            }
            MEMCPY => Some(format!("C {} {} {} {} {}\n", long(16), long(24), word(44), *record.add(4), long(8))),
            MEMSET => Some(format!("S {} {} {} {}\n", long(16), long(24), word(44), long(8))),
            _ => None,
        }
    }
}
