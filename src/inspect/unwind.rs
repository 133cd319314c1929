//! From a thread's registers and a copy of its stack to its calls, by the unwinding tables of its process's files.

use std::collections::HashMap;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::PathBuf;
use std::sync::Arc;

use framehop::{ExplicitModuleSectionInfo, Module, Unwinder as _};
use memmap2::Mmap;
use object::{Object, ObjectSection, ObjectSegment};
pub use processor::REGISTERS;
use procfs_core::FromRead;
use procfs_core::process::{MMPermissions, MMapPath, MemoryMap, MemoryMaps};

use super::python;

pub const IS_SUPPORTED: bool = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
const DEEPEST: usize = 256;
/// A process may load further files. One that runs code from no file must not have its maps read at every sample.
const MOST_READINGS: usize = 8;

#[cfg(not(target_arch = "aarch64"))]
mod processor {
    pub use framehop::x86_64::{CacheX86_64 as Cache, UnwindRegsX86_64 as Registers, UnwinderX86_64 as Tables};

    pub const REGISTERS: u64 = 0b111 << 6;

    /// The place in the code, the stack's top, and all together.
    pub fn read(values: &[u64]) -> Option<(u64, u64, Registers)> {
        let &[base, top, place] = values else { return None };
        Some((place, top, Registers::new(place, top, base)))
    }
}

#[cfg(target_arch = "aarch64")]
mod processor {
    use framehop::aarch64::PtrAuthMask;
    pub use framehop::aarch64::{CacheAarch64 as Cache, UnwindRegsAarch64 as Registers, UnwinderAarch64 as Tables};

    pub const REGISTERS: u64 = 0b1111 << 29;

    pub fn read(values: &[u64]) -> Option<(u64, u64, Registers)> {
        let &[frame, link, top, place] = values else { return None };
        Some((place, top, Registers::new_with_ptr_auth_mask(PtrAuthMask(u64::MAX >> 16), link, top, frame)))
    }
}

/// A place in a binary's code, by the binary's own addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    pub binary: usize,
    pub address: u64,
}

/// A program or a library.
pub struct Binary {
    pub path: PathBuf,
    /// It is the interpreter.
    pub is_python: bool,
    bytes: Arc<Mmap>,
}

impl Binary {
    pub fn parsed(&self) -> Option<object::File<'_>> {
        object::File::parse(&**self.bytes).ok()
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_stripped(&self) -> bool {
        self.parsed().is_some_and(|file| file.symbol_table().is_none())
    }

    /// With what the process adds to the binary's own addresses.
    fn module(&self, mapping: &Mapping) -> Option<(Module<Section>, u64)> {
        let file = self.parsed()?;
        let mapped = mapping.offset..mapping.offset + (mapping.addresses.end - mapping.addresses.start);
        let (text_offset, _) = file.section_by_name(".text")?.file_range()?;
        let holds_text = |segment: &object::Segment| {
            let (start, size) = segment.file_range();
            (start..start + size).contains(&text_offset) && start < mapped.end
        };
        let segment = file.segments().find(holds_text)?;
        let own_address = segment.address().wrapping_sub(segment.file_range().0).wrapping_add(mapping.offset);
        let bias = mapping.addresses.start.wrapping_sub(own_address);

        let addresses = |name| file.section_by_name(name).map(|found| found.address()..found.address() + found.size());
        let bytes = |name| {
            let (start, size) = file.section_by_name(name)?.file_range()?;
            let range = start as usize..start.checked_add(size)? as usize;
            Some(Section { file: Some(Arc::clone(&self.bytes)), range })
        };
        let sections = ExplicitModuleSectionInfo {
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: bytes(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: bytes(".eh_frame_hdr"),
            ..ExplicitModuleSectionInfo::default()
        };
        Some((Module::new(self.name(), mapping.addresses.clone(), bias, sections), bias))
    }
}

#[derive(Clone, Default)]
struct Section {
    file: Option<Arc<Mmap>>,
    range: Range<usize>,
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.file.as_ref().and_then(|file| file.get(self.range.clone())).unwrap_or_default()
    }
}

/// A line of `/proc/PID/maps` that holds a file's code.
struct Mapping {
    addresses: Range<u64>,
    offset: u64,
    /// Its device and inode. A side's own view of the files can give two files one path.
    identity: ((i32, i32), u64),
    path: PathBuf,
}

impl Mapping {
    fn of(map: MemoryMap) -> Option<Self> {
        let MMapPath::Path(path) = map.pathname else { return None };
        let (addresses, identity) = (map.address.0..map.address.1, (map.dev, map.inode));
        map.perms.contains(MMPermissions::EXECUTE).then_some(Self { addresses, offset: map.offset, identity, path })
    }
}

#[derive(Default)]
struct Process {
    tables: processor::Tables<Section>,
    /// Each with its binary and its bias.
    regions: Vec<(Range<u64>, usize, u64)>,
    readings: usize,
}

impl Process {
    fn locate(&self, address: u64) -> Option<Location> {
        let &(_, binary, bias) = self.regions.iter().find(|(addresses, ..)| addresses.contains(&address))?;
        Some(Location { binary, address: address.wrapping_sub(bias) })
    }
}

#[derive(Default)]
pub struct Unwinder {
    binaries: Vec<Binary>,
    by_identity: HashMap<((i32, i32), u64), usize>,
    processes: HashMap<u32, Process>,
    cache: processor::Cache,
}

impl Unwinder {
    pub fn binaries(&self) -> &[Binary] {
        &self.binaries
    }

    /// Innermost first, as far as the copy reaches.
    pub fn unwind(&mut self, id: u32, registers: &[u64], stack: &[u8]) -> Vec<Location> {
        let Some((place, top, registers)) = processor::read(registers) else { return Vec::new() };
        let known = self.processes.entry(id).or_default();
        if known.locate(place).is_none() && known.readings < MOST_READINGS {
            self.read_maps(id);
        }

        let mut read = |address: u64| {
            let rest = address.checked_sub(top).and_then(|offset| stack.get(offset as usize..));
            rest.and_then(<[u8]>::first_chunk).map(|&bytes| u64::from_ne_bytes(bytes)).ok_or(())
        };
        let process = &self.processes[&id];
        let mut frames = process.tables.iter_frames(place, registers, &mut self.cache, &mut read);
        let addresses = std::iter::from_fn(|| frames.next().ok().flatten()).take(DEEPEST);
        addresses.filter_map(|frame| process.locate(frame.address_for_lookup())).collect()
    }

    fn read_maps(&mut self, id: u32) {
        let maps = MemoryMaps::from_file(format!("/proc/{id}/maps")).map(|maps| maps.0).unwrap_or_default();
        let mut process = self.processes.remove(&id).unwrap_or_default();
        // One that has ended keeps what was known.
        if !maps.is_empty() {
            process = Process { readings: process.readings, ..Process::default() };
        }
        for mapping in maps.into_iter().filter_map(Mapping::of) {
            let Some(binary) = self.open(id, &mapping) else { continue };
            let Some((module, bias)) = self.binaries[binary].module(&mapping) else { continue };
            process.tables.add_module(module);
            process.regions.push((mapping.addresses, binary, bias));
        }
        process.readings += 1;
        self.processes.insert(id, process);
    }

    fn open(&mut self, id: u32, mapping: &Mapping) -> Option<usize> {
        if !self.by_identity.contains_key(&mapping.identity) {
            let file = File::open(format!("/proc/{id}/root{}", mapping.path.display())).ok()?;
            // SAFETY: a process is running this file, so nothing is writing it.
            let bytes = Arc::new(unsafe { Mmap::map(&file) }.ok()?);
            self.by_identity.insert(mapping.identity, self.binaries.len());
            let is_python = python::is_an_interpreter(&mapping.path.file_name().unwrap_or_default().to_string_lossy());
            self.binaries.push(Binary { path: mapping.path.clone(), is_python, bytes });
        }
        self.by_identity.get(&mapping.identity).copied()
    }
}
