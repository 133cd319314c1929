//! Reading, writing and hashing files, the same way everywhere.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use atomic_write_file::AtomicWriteFile;
use encoding_rs_io::DecodeReaderBytesBuilder;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// For what is held in memory whole. Logs are streamed, and may be of any size.
pub const LARGEST_FILE: u64 = 512 << 20;
/// For what people write by hand.
pub const LARGEST_CONFIG: u64 = 2 << 20;

const TICK: Duration = Duration::from_millis(10);

/// A text file that a person may have saved: UTF-8 or UTF-16, without its byte-order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, LARGEST_FILE)
}

pub fn read_text_up_to(path: &Path, most_bytes: u64) -> Result<String> {
    require_size(path, most_bytes)?;
    let file = File::open(path).map_err(|error| Error::reading(path, error))?;
    whole_text(decode(file), path, most_bytes)
}

pub fn require_size(path: &Path, most_bytes: u64) -> Result<()> {
    if path.metadata().is_ok_and(|found| found.len() > most_bytes) { Err(too_large(path, most_bytes)) } else { Ok(()) }
}

fn too_large(path: &Path, most_bytes: u64) -> Error {
    Error::input(format!("{} is larger than the limit of {} MiB", path.display(), most_bytes >> 20))
        .next("check that it is the right file, or give a part of it")
}

pub fn not_utf8() -> Error {
    Error::input("this is not UTF-8 text").next("save the file as UTF-8")
}

/// The bytes of any text file as UTF-8, without a byte-order mark.
pub fn decode(bytes: impl Read) -> impl Read {
    // UTF-8 passes unrepaired, so that another encoding is refused and not misread.
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Whether lines end in a bare CR, as in a spreadsheet's "CSV (Macintosh)".
pub fn has_mac_line_ends(text: &[u8]) -> bool {
    !text.contains(&b'\n') && text.contains(&b'\r')
}

/// All that [`decode`] gives. `path` is for errors.
pub fn whole_text(decoded: impl Read, path: &Path, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    decoded.take(most_bytes + 1).read_to_end(&mut bytes).map_err(|error| Error::reading(path, error))?;
    if bytes.len() as u64 > most_bytes {
        return Err(too_large(path, most_bytes));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.split(|&byte| byte == b'\n').count();
        not_utf8().during(format!("{}:{line}", path.display()))
    })?;
    if has_mac_line_ends(text.as_bytes()) {
        return Ok(text.replace('\r', "\n"));
    }
    Ok(text)
}

/// The line of the first merge-conflict marker.
pub fn conflict_line(text: &str) -> Option<usize> {
    (1..).zip(text.lines()).find(|(_, line)| line.starts_with("<<<<<<<")).map(|(number, _)| number)
}

/// Devices and pipes such as /dev/stdout must be written to, not replaced.
pub fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && path.is_symlink() || path.metadata().is_ok_and(|found| !found.is_file())
}

/// Refuses to write over what is being read, or into a folder that is.
pub fn require_apart(output: &Path, inputs: &[&Path]) -> Result<()> {
    let holds_it = |input: &&Path| {
        !is_stream(output)
            && resolved(output).is_ok_and(|output| input.canonicalize().is_ok_and(|input| output.starts_with(input)))
    };
    match inputs.iter().find(|input| holds_it(input)) {
        Some(folder) if folder.is_dir() => {
            Err(Error::input(format!("{} is among the files that are read", output.display()))
                .next("write to another folder"))
        }
        Some(_) => Err(Error::input(format!("{} would be replaced by what is made from it", output.display()))
            .next("write to another file")),
        None => Ok(()),
    }
}

/// Leaves either the old file or the whole new one, whatever happens.
pub fn write_atomically(path: &Path, contents: &str) -> Result<()> {
    stream_atomically(path, |file| file.write_all(contents.as_bytes()))
}

/// Like [`write_atomically`], for contents that are made as they are written.
pub fn stream_atomically(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>,
) -> Result<()> {
    let buffered = |file: &mut dyn Write| {
        let mut buffer = BufWriter::with_capacity(1 << 16, file);
        fill(&mut buffer).and_then(|()| buffer.flush())
    };
    let write = || -> io::Result<()> {
        if is_stream(path) {
            return buffered(&mut File::create(path)?);
        }
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut file = AtomicWriteFile::open(path)?;
        buffered(&mut file)?;
        file.commit()
    };
    match write() {
        // A reader that has seen enough and closed the pipe is no error.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::writing(path, error)),
        _ => Ok(()),
    }
}

pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> String {
    short_hex(&Sha256::digest(bytes))
}

/// What a file that is written from now on has at least: its time lags the clock by up to a tick of the kernel's.
pub fn time_of_files() -> SystemTime {
    std::thread::sleep(TICK);
    SystemTime::now() - TICK
}

pub fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|found| found.modified()).ok()
}

/// A variable that is empty counts as unset.
pub fn path_in_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn users_cache() -> Option<PathBuf> {
    path_in_variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")))
}

pub fn is_pythons_cache(path: &Path) -> bool {
    path.iter().any(|part| part == "__pycache__")
}

/// Python opens only `__pycache__/engine.cpython-311.pyc` where that is up to date with `engine.py`.
pub fn source_of(file: &Path) -> PathBuf {
    match (file.parent(), file.file_prefix()) {
        (Some(cache), Some(module)) if cache.ends_with("__pycache__") => {
            cache.with_file_name(module).with_extension("py")
        }
        _ => file.to_owned(),
    }
}

/// Whether two files have the same bytes, or two links lead the same way.
pub fn are_same(one: &Path, other: &Path) -> bool {
    if one.is_symlink() || other.is_symlink() {
        return one.read_link().ok() == other.read_link().ok();
    }
    let compare = || -> io::Result<bool> {
        let length = one.metadata()?.len();
        if length != other.metadata()?.len() {
            return Ok(false);
        }
        let (mut one, mut other, mut theirs) = (BufReader::new(File::open(one)?), File::open(other)?, Vec::new());
        while let own @ [_, ..] = one.fill_buf()? {
            theirs.resize(own.len(), 0);
            other.read_exact(&mut theirs)?;
            if own != theirs {
                return Ok(false);
            }
            one.consume(theirs.len());
        }
        Ok(true)
    };
    compare().unwrap_or(false)
}

pub fn copy_with_time(from: &Path, to: &Path) -> io::Result<()> {
    if from.is_symlink() {
        return std::os::unix::fs::symlink(from.read_link()?, to);
    }
    fs::copy(from, to)?;
    File::open(to)?.set_modified(from.metadata()?.modified()?)
}

/// A file, a link or a whole folder, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    let Ok(found) = path.symlink_metadata() else { return Ok(()) };
    let removed = if found.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    removed.map_err(|error| Error::writing(path, error))
}

/// The folder at which a walk starts may have any name.
pub fn is_visible(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// Neither hidden nor a build's folder.
pub fn may_be_source(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || is_visible(entry) && !entry.path().join("CACHEDIR.TAG").exists()
}

pub fn is_hashed(entry: &walkdir::DirEntry) -> bool {
    entry.depth() == 0 || is_visible(entry) && !is_pythons_cache(entry.file_name().as_ref())
}

/// The hash of a file's contents, or of the names and contents of a folder's visible files.
pub fn hash_path(path: &Path) -> Result<String> {
    let hash = || -> io::Result<String> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 20];
        for entry in
            walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(is_hashed)
        {
            let entry = entry?;
            if !entry.file_type().is_file() {
                continue;
            }
            hasher.update(entry.path().strip_prefix(path).unwrap_or(entry.path()).as_os_str().as_encoded_bytes());
            let mut file = File::open(entry.path())?;
            while let count @ 1.. = file.read(&mut buffer)? {
                hasher.update(&buffer[..count]);
            }
        }
        Ok(short_hex(&hasher.finalize()))
    };
    hash().map_err(|error| Error::measure(format!("cannot read {}: {error}", path.display())))
}

/// The first 64 bits of a SHA-256: these hashes tell things apart and guard nothing.
fn short_hex(digest: &[u8]) -> String {
    digest.iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}

/// Takes an exclusive lock that lasts as long as the returned file, calling `on_wait` if it is held.
pub fn lock(path: &Path, on_wait: impl FnOnce()) -> Result<File> {
    let take = || -> io::Result<File> {
        // Another user may own the file, and a read-only handle can lock it all the same.
        let file = File::open(path).or_else(|_| File::options().append(true).create(true).open(path))?;
        if file.try_lock().is_err() {
            on_wait();
            file.lock()?;
        }
        Ok(file)
    };
    take().map_err(|error| Error::writing(path, error))
}

/// Resolves `.` and `..` without asking the file system.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir if normal.pop() || normal.has_root() => {}
            Component::CurDir => {}
            other => normal.push(other),
        }
    }
    normal
}

/// The absolute path with its links followed, as far as it exists.
pub fn resolved(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let with_rest = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Ok(normalize(&path.ancestors().find_map(with_rest).unwrap_or(path.clone())))
}

/// The way from the folder `from` to `to`, both absolute.
pub fn relative(to: &Path, from: &Path) -> PathBuf {
    pathdiff::diff_paths(to, from).unwrap_or_else(|| to.to_owned())
}

/// A path as the user would type it from the current folder.
pub fn shown(path: &Path) -> String {
    let inside = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    inside.filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(path).display().to_string()
}

/// As UTF-8 without and with a byte-order mark, and as UTF-16 in both byte orders.
#[cfg(test)]
pub fn in_every_encoding(text: &str) -> [Vec<u8>; 4] {
    let marked = format!("\u{feff}{text}");
    let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect();
    [text.into(), marked.as_str().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        whole_text(decode(bytes), Path::new("f"), 100)
    }

    #[test]
    fn every_encoding_gives_the_same_text() {
        for text in ["", "a", "é\r\n語🦀\n"] {
            assert_eq!(in_every_encoding(text).map(|bytes| read(&bytes).unwrap()), [text; 4]);
        }
    }

    #[test]
    fn another_encoding_is_refused_by_line_even_after_a_mark() {
        for bytes in [&b"a\ncaf\xe9\n"[..], b"\xef\xbb\xbfa\ncaf\xe9\n"] {
            assert_eq!(read(bytes).unwrap_err().cause, "f:2: this is not UTF-8 text");
        }
    }
}
