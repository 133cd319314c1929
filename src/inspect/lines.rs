//! The file and line of a function, from its binary's debugging information.

use std::path::PathBuf;

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, NativeEndian, SectionId};
use object::{Object, ObjectSection};

use super::unwind::Binary;

/// What a running program says of where a function is from.
#[derive(Clone)]
pub struct SourceHint {
    pub file: PathBuf,
    /// In the function's head.
    pub line: Option<usize>,
}

pub struct Lines<'a>(Context<EndianSlice<'a, NativeEndian>>);

impl<'a> Lines<'a> {
    /// Compressed sections count as missing.
    pub fn of(binary: &'a Binary) -> Option<Self> {
        let file = binary.parsed()?;
        let bytes = |id: SectionId| {
            let data = file.section_by_name(id.name())?.compressed_data().ok()?;
            (data.format == object::CompressionFormat::None).then_some(data.data)
        };
        let section = |id| Ok::<_, ()>(EndianSlice::new(bytes(id).unwrap_or_default(), NativeEndian));
        Context::from_dwarf(Dwarf::load(section).ok()?).ok().map(Self)
    }

    /// Of the function that begins at `address`, and not of what is inlined there.
    pub fn of_function(&self, address: u64) -> Option<SourceHint> {
        let mut frames = self.0.find_frames(address).skip_all_loads().ok()?;
        let outermost = std::iter::from_fn(|| frames.next().ok().flatten()).last()?.location?;
        Some(SourceHint { file: outermost.file?.into(), line: outermost.line.map(|line| line as usize) })
    }
}
