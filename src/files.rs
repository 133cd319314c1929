//! Reading, writing and hashing files, the same way everywhere.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// A text file that a person may have saved: without its byte-order mark, and UTF-8 or refused.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::reading(path, error))?;
    let text = String::from_utf8(bytes).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        let line = valid.iter().filter(|&&byte| byte == b'\n').count() + 1;
        Error::input(format!("{}:{line}: this is not UTF-8 text", path.display())).next("save the file as UTF-8")
    })?;
    // Old Mac line ends would otherwise make the whole file one line.
    let text = if text.contains('\n') { text } else { text.replace('\r', "\n") };
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

/// The lines of `text` that hold something, numbered from 1.
pub fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty())
}

/// serde_json's message for one line of a file, less its "at line 1", which would mislead.
pub fn json_line_problem(error: &serde_json::Error) -> String {
    if error.is_eof() {
        return "the line is cut short".into();
    }
    error.to_string().replace(" at line 1 column", " at column")
}

/// A JSON file's `version`, read before the rest, which a newer version may have changed.
pub fn format_version(json: &str) -> serde_json::Result<u32> {
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_str(json).map(|Versioned { version }| version)
}

/// Devices and pipes such as /dev/stdout must be written to, not replaced.
pub fn is_stream(path: &Path) -> bool {
    path.starts_with("/dev") && path.is_symlink() || path.metadata().is_ok_and(|found| !found.is_file())
}

/// Leaves either the old file or the whole new one, whatever happens.
pub fn write_atomically(path: &Path, contents: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        if is_stream(path) {
            return std::fs::write(path, contents);
        }
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(contents.as_bytes())?;
        file.commit()
    };
    write().map_err(|error| Error::writing(path, error))
}

pub fn hash_bytes(bytes: impl AsRef<[u8]>) -> String {
    short_hex(&Sha256::digest(bytes))
}

/// The hash of a file's contents, or of the names and contents of a folder's visible files.
pub fn hash_path(path: &Path) -> Result<String> {
    let hash = || -> io::Result<String> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 20];
        let visible =
            |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
        for entry in
            walkdir::WalkDir::new(path).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible)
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

/// The way from the folder `from` to `to`, both absolute.
pub fn relative(to: &Path, from: &Path) -> PathBuf {
    let shared = to.components().zip(from.components()).take_while(|(a, b)| a == b).count();
    from.components().skip(shared).map(|_| Component::ParentDir).chain(to.components().skip(shared)).collect()
}

/// A path as the user would type it from the current folder.
pub fn shown(path: &Path) -> String {
    let inside = std::env::current_dir().ok().and_then(|here| path.strip_prefix(here).ok());
    inside.filter(|inside| !inside.as_os_str().is_empty()).unwrap_or(path).display().to_string()
}
