//! Downloads from the Hugging Face hub into its usual cache, with a progress bar.

use std::fmt::{self, Display};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::StreamExt;
use hf_hub::progress::{DownloadEvent, Progress, ProgressEvent, ProgressHandler};
use hf_hub::{HFClient, HFError};
use indicatif::{ProgressBar, ProgressStyle};
use tokio::runtime::Runtime;

use super::error_page;
use crate::error::{Error, Result, root_cause};
use crate::{console, files};

pub struct Repository {
    name: String,
    revision: String,
    /// Known from the first file on, so that a branch which moves cannot mix two versions.
    pub commit: Option<String>,
    client: HFClient,
    runtime: Runtime,
}

#[derive(Clone, Copy, PartialEq)]
enum Whence {
    Hub,
    Cache,
}

impl Repository {
    pub fn new(name: &str, revision: Option<&str>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::measure)?;
        let client = HFClient::builder().retry_max_attempts(2).build().map_err(|error| {
            Error::measure(format!("cannot set up the hub's client: {}", root_cause(&error)))
                .next("check HF_ENDPOINT and HF_TOKEN")
        })?;
        Ok(Self { name: name.into(), revision: revision.unwrap_or("main").into(), commit: None, client, runtime })
    }

    /// The file's place in the cache, or `None` if the repository has no such file.
    pub fn download(&mut self, file: &str) -> Result<Option<PathBuf>> {
        let found = if is_offline() { self.fetch(file, Whence::Cache)? } else { self.refresh(file)? };
        self.commit = self.commit.take().or_else(|| commit_of(found.as_ref()?));
        Ok(found)
    }

    /// The first bytes of a file that is still to be downloaded. Any fault is left for the download to report.
    pub fn preview(&self, file: &str, most_bytes: usize) -> Option<Vec<u8>> {
        if is_offline() || matches!(self.fetch(file, Whence::Cache), Ok(Some(_))) {
            return None;
        }
        let (owner, name) = hf_hub::split_id(&self.name);
        let (repository, bar) = (self.client.model(owner, name), ProgressBar::hidden());
        let read = async {
            let revision = self.commit.as_ref().unwrap_or(&self.revision);
            let request = repository.download_file_stream().filename(file).revision(revision);
            let (_, mut pieces) = request.range(0..most_bytes as u64).send().await.ok()?;
            let mut start = Vec::new();
            // A mirror may ignore the range.
            while start.len() < most_bytes
                && let Some(piece) = pieces.next().await
            {
                start.extend_from_slice(&piece.ok()?);
                bar.set_position(start.len() as u64);
            }
            Some(start)
        };
        self.runtime.block_on(unless_stalled(read, patience(), || Some(bar.position())))?
    }

    /// From the hub, or while that fails from the cache.
    fn refresh(&self, file: &str) -> Result<Option<PathBuf>> {
        let _turn = self.wait_for_other_gates();
        let mut cached = self.fetch(file, Whence::Cache).ok().flatten();
        if let Some(page) = cached.take_if(|path| error_page::is_one(path)) {
            error_page::discard(&page);
        }
        match (self.fetch(file, Whence::Hub), cached) {
            (Err(error), Some(cached)) => {
                console::warn(format!("{}; using the cached one", error.cause));
                Ok(Some(cached))
            }
            (outcome, _) => outcome,
        }
    }

    /// The client waits only ten seconds for another's download. A cache that cannot be written needs no lock.
    fn wait_for_other_gates(&self) -> Option<File> {
        let folder = self.client.cache_dir().join(".locks");
        std::fs::create_dir_all(&folder).ok()?;
        let waiting = || console::status("Waiting", format!("for another gate to download {}", self.name));
        files::lock(&folder.join(format!("latency-gate-{}.lock", files::hash_bytes(&self.name))), waiting).ok()
    }

    fn fetch(&self, file: &str, whence: Whence) -> Result<Option<PathBuf>> {
        let (owner, name) = hf_hub::split_id(&self.name);
        let repository = self.client.model(owner, name);
        let (bar, is_xet) = (ProgressBar::no_length(), Arc::<AtomicBool>::default());
        let download = repository
            .download_file()
            .filename(file)
            .revision(self.commit.as_ref().unwrap_or(&self.revision))
            .local_files_only(whence == Whence::Cache)
            .progress(Progress::new(Bar {
                bar: bar.clone(),
                title: format!("{}/{file}", self.name),
                shown: Once::new(),
                is_xet: Arc::clone(&is_xet),
            }))
            .send();
        // Xet's client counts only whole blocks of up to 64 MB, and has timeouts of its own.
        let outcome = self
            .runtime
            .block_on(unless_stalled(download, patience(), || (!is_xet.load(Relaxed)).then(|| bar.position())));
        bar.finish_and_clear();
        let has_the_announced_size = |path: &Path| path.metadata().is_ok_and(|found| Some(found.len()) == bar.length());
        match outcome {
            Some(Ok(path)) if whence == Whence::Hub && !has_the_announced_size(&path) && error_page::is_one(&path) => {
                error_page::discard(&path);
                Err(self.unreachable(&format!("it sent an error in place of {file}")))
            }
            Some(Ok(path)) => Ok(Some(path)),
            Some(Err(HFError::EntryNotFound { .. })) => Ok(None),
            // Of two possible files, the cache holds only the one that the model has.
            Some(Err(HFError::LocalEntryNotFound { .. })) if self.commit.is_some() => Ok(None),
            Some(Err(error)) => Err(self.explain(&error)),
            None => Err(self.unreachable("the download stalled")),
        }
    }

    fn explain(&self, error: &HFError) -> Error {
        match error {
            HFError::RepoNotFound { .. } | HFError::AuthRequired { .. } | HFError::Forbidden { .. } => {
                Error::measure(format!("the hub does not have the model {self}, or does not give it to you"))
                    .next("check the name; for a private or gated model, accept its terms and set HF_TOKEN")
            }
            HFError::RevisionNotFound { .. } => Error::measure(format!("the hub does not have {self}"))
                .next("set `revision` to a branch, tag or commit of the model"),
            HFError::LocalEntryNotFound { .. } => self.unreachable("it is not in the cache, and HF_HUB_OFFLINE is set"),
            HFError::Io(error) => Error::writing(self.client.cache_dir(), error),
            other => self.unreachable(&root_cause(other)),
        }
    }

    fn unreachable(&self, why: &str) -> Error {
        Error::measure(format!("cannot download {self} from {}: {why}", self.client.endpoint()))
            .next("check the network and HTTPS_PROXY; to work offline, set `model` to a folder, with `weights: random` if it has only a config.json")
    }
}

impl Display for Repository {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.name, self.revision)
    }
}

fn is_offline() -> bool {
    std::env::var("HF_HUB_OFFLINE").is_ok_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase()))
}

/// The cache keeps a file under `snapshots/COMMIT/`.
fn commit_of(path: &Path) -> Option<String> {
    let snapshot =
        path.ancestors().find(|folder| folder.parent().is_some_and(|parent| parent.ends_with("snapshots")))?;
    Some(snapshot.file_name()?.to_str()?.to_owned())
}

fn patience() -> Duration {
    let seconds = std::env::var("HF_HUB_DOWNLOAD_TIMEOUT").ok().and_then(|seconds| seconds.parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(60).into())
}

/// The client has no timeouts, and a large model may rightly take hours, so only standing still is an error.
async fn unless_stalled<T>(
    download: impl Future<Output = T>,
    patience: Duration,
    bytes: impl Fn() -> Option<u64>,
) -> Option<T> {
    let mut download = std::pin::pin!(download);
    loop {
        let before = bytes();
        match tokio::time::timeout(patience, &mut download).await {
            Ok(outcome) => return Some(outcome),
            Err(_) if before.is_some() && bytes() == before => return None,
            Err(_) => {}
        }
    }
}

struct Bar {
    bar: ProgressBar,
    title: String,
    shown: Once,
    is_xet: Arc<AtomicBool>,
}

impl Bar {
    fn advance(&self, done: u64, total: u64) {
        // A file that is already cached reports itself complete at once, and needs no bar.
        if done < total {
            self.shown.call_once(|| {
                console::status(
                    "Downloading",
                    format!("{} ({})", self.title, bytesize::ByteSize(total).display().si()),
                );
                let style = ProgressStyle::with_template(
                    "{prefix:>12} [{bar:40}] {decimal_bytes}/{decimal_total_bytes}, {eta} left",
                );
                self.bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> "));
                self.bar.set_length(total);
            });
            self.bar.set_position(done);
        }
    }
}

impl ProgressHandler for Bar {
    fn on_progress(&self, event: &ProgressEvent) {
        match event {
            ProgressEvent::Download(DownloadEvent::Progress { files }) => {
                files.iter().for_each(|file| self.advance(file.bytes_completed, file.total_bytes));
            }
            ProgressEvent::Download(DownloadEvent::AggregateProgress { bytes_completed, total_bytes, .. }) => {
                self.is_xet.store(true, Relaxed);
                self.advance(*bytes_completed, *total_bytes);
            }
            _ => {}
        }
    }
}

#[test]
fn a_download_whose_bytes_cannot_be_counted_is_not_called_stalled() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (patience, slow) = (Duration::from_millis(1), async { tokio::time::sleep(Duration::from_millis(30)).await });
    assert_eq!(runtime.block_on(unless_stalled(slow, patience, || None)), Some(()));
    assert_eq!(runtime.block_on(unless_stalled(std::future::pending::<()>(), patience, || Some(7))), None);
}
