//! Which of a folder's files are opened or written in some span of time, by anyone.

use std::collections::BTreeSet;
use std::path::PathBuf;

pub use inotify::FileWatcher;

#[derive(Default)]
pub struct Sightings {
    pub opened: BTreeSet<PathBuf>,
    pub written: BTreeSet<PathBuf>,
}

#[cfg(target_os = "linux")]
mod inotify {
    use std::collections::HashMap;
    use std::path::{Path, PathBuf};

    use nix::errno::Errno;
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};

    use super::Sightings;

    const WRITES: AddWatchFlags = AddWatchFlags::IN_CLOSE_WRITE
        .union(AddWatchFlags::IN_CREATE)
        .union(AddWatchFlags::IN_DELETE)
        .union(AddWatchFlags::IN_MOVED_TO);

    pub struct FileWatcher {
        inotify: Inotify,
        folders: HashMap<WatchDescriptor, PathBuf>,
        except: Vec<PathBuf>,
    }

    impl FileWatcher {
        /// On all under `root` but git's own files and `except`. `None` where the system allows no more watches.
        pub fn on(root: &Path, except: Vec<PathBuf>) -> Option<Self> {
            let is_watched = |entry: &walkdir::DirEntry| {
                (entry.file_type().is_dir() || entry.depth() == 0)
                    && entry.file_name() != ".git"
                    && !except.iter().any(|path| path == entry.path())
            };
            // Listed first, since listing opens them.
            let listed: Vec<_> = walkdir::WalkDir::new(root).into_iter().filter_entry(is_watched).flatten().collect();
            let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK).ok()?;
            let mut folders = HashMap::new();
            for folder in listed {
                match inotify.add_watch(folder.path(), AddWatchFlags::IN_OPEN | WRITES) {
                    Ok(watch) => drop(folders.insert(watch, folder.into_path())),
                    Err(Errno::ENOENT | Errno::EACCES) => {}
                    Err(_) => return None,
                }
            }
            Some(Self { inotify, folders, except })
        }

        pub fn sightings(self) -> Sightings {
            let mut seen = Sightings::default();
            for event in std::iter::from_fn(|| self.inotify.read_events().ok()).flatten() {
                let Some(mut path) = self.folders.get(&event.wd).cloned() else { continue };
                path.extend(event.name);
                if path.ends_with(".git") || self.except.contains(&path) {
                    continue;
                }
                if event.mask.intersects(WRITES) {
                    seen.written.insert(path);
                } else if !event.mask.contains(AddWatchFlags::IN_ISDIR) {
                    seen.opened.insert(path);
                }
            }
            seen
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod inotify {
    use std::path::{Path, PathBuf};

    pub enum FileWatcher {}

    impl FileWatcher {
        pub fn on(_: &Path, _: Vec<PathBuf>) -> Option<Self> {
            None
        }

        pub fn sightings(self) -> super::Sightings {
            match self {}
        }
    }
}
